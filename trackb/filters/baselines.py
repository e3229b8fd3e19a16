"""The classical methods by name, and the sample of a corpus's training videos that they are tuned on."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from trackb.filters import one_euro, rts, ukf
from trackb.filters.frames import Measurements
from trackb.filters.tuning import tune
from trackb.geometry.boxes import Boxes
from trackb.tracks.checks import Findings
from trackb.tracks.tracks import Estimate, Tracks

if TYPE_CHECKING:
    from trackb.corpus.corpus import Corpus

METHODS: dict[str, ModuleType] = {"rts": rts, "one_euro": one_euro, "ukf": ukf}
CAUSAL = ("one_euro", "ukf")
TUNING_TRACKS, TUNING_FRAMES, TUNING_TRACK_FRAMES = 100, 15_000, 1000  # a few settings need no more


@dataclass(frozen=True)
class Baseline:
    """A classical method with its settings."""

    name: str
    settings: Any
    tuned: bool
    symmetric: bool

    def __call__(self, tracks: Tracks) -> Estimate:
        return self.on(Measurements.of(tracks, self.symmetric))

    def on(self, seen: Measurements) -> Estimate:
        """The estimate from measurements, which several methods can share."""
        return Estimate(METHODS[self.name].smooth(seen, self.settings))

    def describe(self) -> dict[str, Any]:
        """For a report."""
        return {"tuned": self.tuned, "causal": self.name in CAUSAL, "settings": asdict(self.settings)}

    @staticmethod
    def restore(name: str, settings: dict[str, Any], symmetric: bool) -> "Baseline":
        """The method whose `describe()["settings"]` these are."""
        module = METHODS[name]
        parts = {key: module.Channel(**part) if isinstance(part, dict) else part for key, part in settings.items()}
        restored = module.Settings(**parts)
        return Baseline(name, restored, restored != module.UNTUNED, symmetric)


def _enough(lengths: np.ndarray) -> np.ndarray:
    """The places of a seeded sample of tracks that is small enough to search on."""
    order = np.random.default_rng(0).permutation(len(lengths))[:TUNING_TRACKS]
    return np.sort(order[: np.searchsorted(lengths[order].clip(max=TUNING_TRACK_FRAMES).cumsum(), TUNING_FRAMES) + 1])


def sample(tracks: Tracks) -> Tracks | None:
    """As much of `tracks` as tuning needs; None if there are none."""
    if not len(tracks):
        return None
    tracks = tracks.select(_enough(tracks.lengths.numpy()).tolist())
    return tracks.where(torch.arange(tracks.frames) - tracks.starts[tracks.track] < TUNING_TRACK_FRAMES)


def tuning_sample(corpus: "Corpus", rows: np.ndarray) -> Tracks | None:
    """As `sample`, for rows of a corpus; None if it has no ground truth."""
    if not len(rows) or not corpus.has("gt"):
        return None
    groups = ["gt", *["extrinsics"] * corpus.has("extrinsics")]
    return sample(corpus.read_sound(rows[_enough(corpus.lengths[rows])], groups, Findings())[0])


def tuned_baselines(names: Iterable[str], training: Tracks | None, symmetric: bool) -> dict[str, Baseline]:
    """The methods tuned on `training`. With no ground truth to tune on, each tunes itself on every track."""
    untuned = {name: Baseline(name, METHODS[name].UNTUNED, False, symmetric) for name in names}
    if not untuned or training is None or training.gt is None or not (training.annotated & training.measured).any():
        return untuned
    seen, scored = Measurements.of(training, symmetric), training.annotated & training.spanned(training.measured)
    return {name: Baseline(name, tune(METHODS[name], seen, scored), True, symmetric) for name in untuned}


def baseline(name: str, training: Tracks | None, symmetric: bool) -> Baseline:
    """One of `tuned_baselines`."""
    return tuned_baselines([name], training, symmetric)[name]


def with_kalman(tracks: Tracks, boxes: Boxes) -> Tracks:
    """The tracks with `boxes` as their Kalman box, valid from each one's first keyframe to its last."""
    valid = tracks.spanned(tracks.measured)
    return replace(tracks, kalman=boxes.where(tracks.any(valid)[tracks.track], tracks.noisy), kalman_valid=valid)
