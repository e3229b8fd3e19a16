"""The checkpoints in a report: what each is called, and which of the videos it has seen."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from trackb.corpus.corpus import Corpus
from trackb.corpus.digests import seen_videos
from trackb.evaluation.terms import METHODS
from trackb.models.checkpoint import Checkpoint, checkpoint_file, read_checkpoint
from trackb.provenance import earlier_digests
from trackb.smoother import Smoother

SHIPPED = "shipped"


@dataclass(frozen=True)
class Contender:
    """A checkpoint, loaded."""

    key: str  # in metrics.json and tracks.csv: model, model_2 and so on
    name: str  # for readers: its run's
    source: str  # as the user gave it
    smoother: Smoother
    checkpoint: Checkpoint  # empty for an ONNX file

    @property
    def file(self) -> Path | None:
        """None for the shipped weights."""
        return _file(self.source)

    @property
    def run(self) -> dict[str, Any]:
        """What training stored about itself; nothing for bare weights."""
        return self.checkpoint.get("run", {})

    def describe(self) -> dict[str, Any]:
        """For metrics.json. `run_id` and `weights` tell the checkpoint from any other of its name."""
        model, digest, path = self.smoother.model, hashlib.sha256(), Path(self.source)
        if self.checkpoint:
            for value in model.state_dict().values():
                digest.update(value.cpu().numpy().tobytes())
        else:  # an ONNX graph holds the weights, and its model's own are random
            digest.update(path.read_bytes())
        return {
            "checkpoint": SHIPPED if self.file is None else f"{path.resolve().parent.name}/{path.name}",
            "prior": model.prior,
            "parameters": sum(p.numel() for p in model.parameters()),
            "run_id": f"{self.run['id']}/{self.file.name}" if "id" in self.run and self.file else None,
            "weights": digest.hexdigest()[:16],
        }

    def warning(self, corpus: Corpus, videos: Collection[str]) -> tuple[int, str]:
        """How many of the videos these weights have trained on, and what to say of it; nothing if none."""
        seen, certain = self._seen(corpus, videos)
        which = f"{len(seen):,} of these {len(videos):,} videos" if len(videos) > 1 else "this video"
        sentence = (
            f"Trained on: {self.name} {'has' if certain else 'may have'} trained on {which}, so its figures are too "
            "kind and nothing is claimed for it."
        )
        return len(seen), sentence if seen else ""

    def _seen(self, corpus: Corpus, videos: Collection[str]) -> tuple[set[str], bool]:
        """Those of the videos that these weights or their ancestors trained on, and whether that is certain."""
        (digests, untraced), suspected = earlier_digests(self.checkpoint, corpus), set()
        digests |= self.smoother.model.trained_on
        for run in untraced:
            if 2 * len(set(run["validation_videos"]) & set(corpus.video_id)) >= len(run["validation_videos"]):
                suspected |= set(videos) - set(run["validation_videos"])  # this looks like its corpus, edited
        known = set(seen_videos(corpus, digests, corpus.rows_of(videos)))
        return known | suspected, suspected <= known


def _file(source: str) -> Path | None:
    return None if source == SHIPPED else checkpoint_file(source).absolute()


def _possible_names(source: str) -> list[str]:
    """From the shortest to the whole path. A run's best.ckpt goes by the run's name alone."""
    if (file := _file(source)) is None:
        return [SHIPPED]
    parts = file.parent.resolve().parts
    own = {"best.ckpt": parts[-1], "last.ckpt": f"{parts[-1]}/last"}.get(file.name, file.stem)
    return [own, *(Path(*parts[-depth:], file.name).as_posix() for depth in range(1, len(parts) + 1))]


def run_names(sources: Sequence[str]) -> list[str]:
    """For each checkpoint, its shortest name that no other checkpoint or method could be taken to have."""
    possible, names = [_possible_names(source) for source in sources], []
    for number, own in enumerate(possible):
        taken = {"truth", "bound", *METHODS, *(name for other in possible if other != own for name in other)}
        name = next((name for name in own if name not in taken), own[-1])
        names.append(f"{name} ({number + 1})" if name in names else name)
    return names


def load_contenders(sources: Sequence[str], symmetric: bool, device: str | None = None) -> list[Contender]:
    """The checkpoints, in order. They treat objects as symmetric only if they are, and all were trained to."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    smoothers = [Smoother.load(source, device, None if symmetric else False) for source in sources]
    if not all(smoother.model.symmetric for smoother in smoothers):
        for smoother in smoothers:
            smoother.model.symmetric = False
    return [
        Contender(
            "model" if number == 1 else f"model_{number}",
            name,
            source,
            smoother,
            {} if source.endswith(".onnx") else read_checkpoint(source),
        )
        for number, (source, name, smoother) in enumerate(zip(sources, run_names(sources), smoothers), 1)
    ]
