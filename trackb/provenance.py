"""What weights have trained on. Format 1 stored no digests, so those are made from its corpus, if that is to be had."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from trackb.corpus.corpus import Corpus
from trackb.corpus.digests import video_digests
from trackb.errors import InputError
from trackb.models.checkpoint import Checkpoint, read_checkpoint

Run = dict[str, Any]


def earlier_digests(checkpoint: Checkpoint, at_hand: Corpus | None = None) -> tuple[set[int], list[Run]]:
    """The digests of what a checkpoint's format 1 runs trained on, and those runs whose corpus cannot be found."""
    digests: set[int] = set()
    untraced = []
    for run in _runs_without_digests(checkpoint):
        if (original := _corpus_of(run, at_hand)) is None:
            untraced.append(run)
        else:
            digests |= video_digests(original, original.training_rows(run["validation_videos"]))
    return digests, untraced


def _runs_without_digests(checkpoint: Checkpoint) -> Iterator[Run]:
    """The format 1 runs among a checkpoint and those of its ancestors that are still on disk."""
    visited = set()
    while "id" in (run := checkpoint.get("run", {})) and run["id"] not in visited:
        visited.add(run["id"])
        if checkpoint["format_version"] == 1:
            yield run
        try:
            checkpoint = read_checkpoint(run["config"]["init_from"])
        except InputError:
            return


def _corpus_of(run: Run, at_hand: Corpus | None) -> Corpus | None:
    """The corpus that a run trained on, if it is the one at hand or is unchanged where it was."""
    if at_hand is not None and at_hand.identity == run["corpus"]:
        return at_hand
    with suppress(InputError):
        path = Path(run["config"]["data"]["path"]).expanduser()
        if path.exists() and (original := Corpus(path)).identity == run["corpus"]:
            return original
    return None
