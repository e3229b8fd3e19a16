"""The classical methods by name, and how each is tuned on a corpus's training videos."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from trackb.filters import one_euro, rts, ukf
from trackb.filters.frames import Measurements
from trackb.geometry import labellings
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import angle_between, dot, matrix_to_rotvec, norm
from trackb.tracks.checks import Findings
from trackb.tracks.tracks import Estimate, Tracks

if TYPE_CHECKING:
    from trackb.corpus.corpus import Corpus

METHODS: dict[str, ModuleType] = {"rts": rts, "one_euro": one_euro, "ukf": ukf}
CAUSAL = ("one_euro", "ukf")
TUNING_FRAMES, TUNING_TRACK_FRAMES = 15_000, 1000
_LIMITS = {
    "span": (0.2, 300.0), "outlier": (0.3, 100.0), "stillness": (1e-3, 100.0), "depth": (0.3, 30.0),
    "cutoff": (1e-4, 10.0), "beta": (1e-3, 100.0),
}  # fmt: skip


@dataclass(frozen=True)
class Baseline:
    """A classical method with its settings."""

    name: str
    settings: Any
    tuned: bool
    symmetric: bool

    def __call__(self, tracks: Tracks) -> Estimate:
        return Estimate(METHODS[self.name].smooth(Measurements.of(tracks, self.symmetric), self.settings))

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
    order = np.random.default_rng(0).permutation(len(lengths))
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


def baseline(name: str, training: Tracks | None, symmetric: bool) -> Baseline:
    """The method tuned on `training`, or at its defaults if there is nothing to tune on."""
    module = METHODS[name]
    if training is None or training.gt is None:
        return Baseline(name, module.UNTUNED, False, symmetric)
    scored = training.annotated & training.spanned(training.measured)
    if not scored.any():
        return Baseline(name, module.UNTUNED, False, symmetric)
    seen, gt = Measurements.of(training, symmetric), training.gt.to(torch.float64)
    truth = gt if seen.T_world_given is None else gt.transform(seen.T_world_given)
    settings = _tune_ukf(seen, truth, scored) if module is ukf else _tune_parts(module, seen, truth, gt, scored)
    if symmetric:

        def angle(upright: bool) -> float:
            R = seen.to_camera(seen.boxes, upright).to(torch.float64).labelled_like(gt.R, labellings.FLIPS).R
            return float(angle_between(R, gt.R)[scored].mean())

        settings = replace(settings, upright=angle(True) < angle(False))
    return Baseline(name, settings, True, symmetric)


def _descend(channel: Any, names: list[str], error: Callable[[Any], Tensor]) -> Any:
    """Coordinate descent on the logarithms of a channel's settings, in long steps and then short ones."""
    least = float(error(channel))
    for factor, varied in ((3.0, names), (1.6, names[:2])):
        for name in varied:
            for step in (factor, 1 / factor):
                moved = False
                while _LIMITS[name][0] <= (value := getattr(channel, name) * step ** (1 + (name == "stillness"))):
                    trial = replace(channel, **{name: value})
                    if value > _LIMITS[name][1] or not (tried := float(error(trial))) < least * (1 - 1e-4):
                        break
                    channel, least, moved = trial, tried, True
                if moved:
                    break
    return channel


def _tune_parts(module: ModuleType, seen: Measurements, truth: Boxes, gt: Boxes, scored: Tensor) -> Any:
    """Center, rotation and dims do not interact, so each is searched for alone."""
    settings, symmetries = module.Settings(), labellings.PLAIN if seen.votes is None else labellings.ALL
    names = [entry.name for entry in fields(settings.center)]
    shared = [name for name in names if name != "depth"]

    def center_error(channel: Any) -> Tensor:
        return (norm(module.smooth_center(seen, channel) - truth.center) / norm(gt.center))[scored].mean()

    def rotation_error(channel: Any) -> Tensor:
        R = module.smooth_rotation(seen, channel)
        return angle_between(R, truth.labelled_like(R, symmetries).R)[scored].mean()

    true_dims = truth.labelled_like(seen.boxes.R, symmetries).dims
    return replace(
        settings,
        center=_descend(settings.center, names, center_error),
        rotation=_descend(settings.rotation, shared, rotation_error),
        dims=_descend(
            settings.dims, shared[:1], lambda c: (module.smooth_dims(seen, c) / true_dims).log().abs()[scored].mean()
        ),
    )


def _tune_ukf(seen: Measurements, truth: Boxes, scored: Tensor) -> ukf.Settings:
    """Noise is measured, not searched for: the keyframes' against the truth, and the motion's from the truth itself."""
    tracks, keys = seen.tracks, scored & seen.tracks.measured
    steady = scored & scored.roll(1) & scored.roll(2) & tracks.continues & tracks.continues.roll(1)
    if not keys.any() or not steady.any():
        return ukf.Settings()
    if seen.votes is not None:
        truth = truth.labelled_like(seen.boxes.R)
    miss = (seen.boxes.center - truth.center) / seen.distance
    along = dot(miss, seen.ray)

    def deviation(errors: Tensor, axes: int) -> float:
        """From the upper quartile, which outliers do not reach but heavy tails do."""
        quartile = {1: 1.150, 2: 1.665, 3: 2.027}[axes]  # of the length of a standard normal vector
        return max(float(norm(errors).quantile(0.75)) / quartile, 1e-6)

    def span(noise: float, steps: Tensor) -> float:
        bend = deviation((steps - steps.roll(1, 0))[steady], 3)
        return float(np.clip((noise / bend) ** 0.5 / 2, 0.5, 30))

    across, depth = deviation((miss - along * seen.ray)[keys], 2), deviation(along[keys], 1)
    angle = deviation(matrix_to_rotvec(seen.boxes.R @ truth.R.mT)[keys], 3)
    moves = (truth.center - truth.center.roll(1, 0)) / seen.distance
    turns = matrix_to_rotvec(truth.labelled_like(truth.R.roll(1, 0)).R @ truth.R.roll(1, 0).mT)
    return ukf.Settings(across, depth, angle, span((across * depth) ** 0.5, moves), span(angle, turns))


def with_kalman(tracks: Tracks, boxes: Boxes) -> Tracks:
    """The tracks with `boxes` as their Kalman box, valid from each one's first keyframe to its last."""
    valid = tracks.spanned(tracks.measured)
    return replace(tracks, kalman=boxes.where(tracks.any(valid)[tracks.track], tracks.noisy), kalman_valid=valid)
