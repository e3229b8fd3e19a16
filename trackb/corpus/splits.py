"""Which of a corpus's videos are trained on, which are held out, and who said so."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from trackb.errors import InputError
from trackb.wording import quoted

SPLIT_FILE = "val_video_ids.json"
DEFAULT_FRACTION = 0.1
TRAINING_WORDS = ("train", "training")
_VALIDATION_WORDS = ("validation", "valid", "val", "dev", "eval", "evaluation", "test", "testing")  # by preference
_WORDS = (*TRAINING_WORDS, *_VALIDATION_WORDS, "holdout", "heldout")


@dataclass(frozen=True)
class Split:
    """A corpus's videos, each in exactly one of three sorted lists."""

    training: list[str]
    validation: list[str]
    test: list[str]  # held out, and not validated on either
    origin: str  # for the user: where the split came from, and what was odd about it
    stored: bool  # whether the corpus named its validation videos; otherwise they are a seeded share
    unmatched: list[str]  # listed ids that no video has


@dataclass(frozen=True)
class HeldOut:
    """The ids that a corpus says are held out, as they were written."""

    validation: list[str]
    test: list[str]
    where: str  # who named the validation videos


def seeded_split(video_ids: Iterable[str], fraction: float = DEFAULT_FRACTION, seed: int = 0) -> list[str]:
    """A share of the videos, and at least one, whatever their order."""
    videos = sorted(set(video_ids), key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())
    return sorted(videos[: max(1, round(fraction * len(videos)))])


def split_word(name: str) -> str | None:
    """The word by which a name such as `Train_v2` tells its purpose. A word for holding out wins."""
    words = re.findall("[a-z]+", name.lower())
    return next((word for word in reversed(_WORDS) if word in words), None)


def loosely(video_id: str) -> str:
    """An id without its case, spaces, punctuation, leading zeros or a spreadsheet's `.0`."""
    plain = re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"\.0+$", "", video_id.strip().casefold()))
    return re.sub(r"(?<=\D)-|-(?=\D)", "", re.sub(r"[\W_]+", "-", plain)).strip("-")


def split_json(validation: Iterable[str], test: Collection[str] = ()) -> str:
    """The content of a val_video_ids.json."""
    return json.dumps({"val_video_ids": sorted(validation)} | ({"test_video_ids": sorted(test)} if test else {}))


def read_split_file(file: Path) -> HeldOut:
    """The ids in a val_video_ids.json."""
    try:
        stored = json.loads(file.read_bytes())
        lists = (
            (stored["val_video_ids"], stored.get("test_video_ids", [])) if isinstance(stored, dict) else (stored, [])
        )
        if not all(isinstance(ids, list) for ids in lists):
            raise ValueError("not a list")
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f'Cannot read {file} ({error}). It must hold {{"val_video_ids": ["id", ...]}}.') from error
    validation, test = (sorted(set(map(str, ids))) for ids in lists)
    if not validation and not test:
        raise InputError(f"{file} lists no video. List the validation videos, or delete it to get a seeded split.")
    return HeldOut(validation, test, str(file))


def held_out(parts: Mapping[str, set[str]], own: Iterable[Path], nearby: Iterable[Path]) -> HeldOut:
    """What a corpus holds out, given the videos of each of its named `parts`.

    A split file in one of the corpus's `own` folders counts. One in a `nearby` folder may belong to another corpus, so
    it counts only if it names one of these videos.
    """
    words = {name: split_word(name) for name in parts}
    kept_out = [
        name for name in parts if words[name] == "test" or (len(parts) > 1 and words[name] not in TRAINING_WORDS)
    ]
    test = {video for name in kept_out for video in parts[name]}
    known = {loosely(video) for videos in parts.values() for video in videos}
    for folders, trusted in ((own, True), (nearby, False)):
        for listed in (read_split_file(x / SPLIT_FILE) for x in folders if (x / SPLIT_FILE).is_file()):
            if trusted or known.intersection(map(loosely, listed.validation + listed.test)):
                return HeldOut(listed.validation, sorted({*test, *listed.test} - {*listed.validation}), listed.where)
    for name in (name for word in _VALIDATION_WORDS for name in kept_out if words[name] == word and parts[name]):
        return HeldOut(sorted(parts[name]), sorted(test - parts[name]), f"the corpus's split {name!r}")
    return HeldOut([], sorted(test), "")


def _refuse_mistakes(held: HeldOut, videos: set[str], unmatched: list[str]) -> None:
    unlisted = {loosely(video): video for video in sorted(videos - {*held.validation, *held.test})}
    if near := [name for name in unmatched if loosely(name) in unlisted]:
        raise InputError(
            f"{held.where} lists {quoted(near)}, where column video_id has "
            f"{quoted([unlisted[loosely(name)] for name in near])}. Spell them as the corpus does, so that they are "
            "held out."
        )
    if held.validation and videos.isdisjoint(held.validation):
        raise InputError(
            f"{held.where} matches no value of column video_id (it has {quoted(held.validation)}; the corpus has "
            f"{min(videos)!r}). Correct the ids, or delete the file to get a seeded split."
        )


def make_split(video_ids: Iterable[str], held: HeldOut, fraction: float | None = None, seed: int = 0) -> Split:
    """The split that `held` states, or else a seeded `fraction` of the videos that it leaves free."""
    videos = set(video_ids)
    unmatched = sorted({*held.validation, *held.test} - videos)
    _refuse_mistakes(held, videos, unmatched)
    if held.validation:
        validation, where = videos.intersection(held.validation), f"named by {held.where}"
    else:
        share = DEFAULT_FRACTION if fraction is None else fraction
        validation = set(seeded_split(videos.difference(held.test) or videos, share, seed))
        where = f"a share of {share:g} drawn with seed {seed}, as the corpus names none"
    test = videos.intersection(held.test) - validation
    training = videos - validation - test

    sentences = [f"The validation videos ({len(validation):,} of {len(videos):,}) are {where}."]
    if held.validation and fraction is not None:
        sentences.append(f"So --data.val_fraction {fraction:g} is not used: it is for a corpus that names none.")
    if test:
        sentences.append(f"Also held out, and never trained on: {len(test):,} more.")
    if test and not training:
        sentences.append("None is left to train on: of several splits, only one named train is trained on.")
    if unmatched:
        sentences.append(f"Listed ids that match no video: {quoted(unmatched)}.")
    origin, stored = " ".join(sentences), bool(held.validation)
    return Split(sorted(training), sorted(validation), sorted(test), origin, stored, unmatched)
