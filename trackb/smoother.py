"""The public Smoother. It needs torch and NumPy, and none of the training libraries."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trackb.batching.batch import Batch
from trackb.errors import InputError
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import matrix_to_rotvec, rotvec_to_matrix
from trackb.models import banded
from trackb.models.base import Prediction, TrackModel
from trackb.models.checkpoint import read_checkpoint, restore_model
from trackb.models.inference import predict
from trackb.models.replay import Replay
from trackb.tracks.arrays import Array, assumed_dims, read_stamps, tracks_from_arrays
from trackb.tracks.tracks import Estimate, Tracks

MAX_EXTRAPOLATION = 5  # frames past either end of a track
_BOX_SHAPES = (3,), (3,), (3, 3)


@dataclass(frozen=True)
class Smoothed:
    """T smoothed boxes, in the input's frame: tensors if the input's `center` was one, and otherwise NumPy arrays."""

    timestamps_ns: Array  # [T]
    center: Array  # [T, 3] metres
    dims: Array  # [T, 3]
    R: Array  # [T, 3, 3] box to camera
    velocity: Array  # [T, 3] metres a second
    angular_velocity: Array  # [T, 3] radians a second, about the camera's axes
    center_uncertainty: Array  # [T] metres: the 90% bound; NaN from a model that predicts none
    rotation_uncertainty: Array  # [T] radians, likewise

    def _map(self, function: Callable[[Any], Any]) -> "Smoothed":
        return Smoothed(*map(function, vars(self).values()))


class Smoother:
    """Turns noisy per-frame boxes into clean tracks. `Smoother.load()` gives one with the shipped weights."""

    def __init__(self, model: TrackModel, forward: Callable[[Batch], Prediction] | None = None) -> None:
        self.model, self._forward = model.eval(), forward or (Replay(model) if model.replayable else None)

    @classmethod
    def load(
        cls, path: str | Path | None = None, device: str | torch.device = "cpu", symmetric: bool | None = None
    ) -> "Smoother":
        """The shipped weights, a checkpoint, or an ONNX file from `trackb export`.

        `symmetric=False` is for objects whose flips are errors and not other names for the same box.
        """
        if path is not None and Path(path).suffix == ".onnx":
            from trackb.models.onnx import load_onnx

            return cls(*load_onnx(Path(path), symmetric))
        model = restore_model(read_checkpoint(path)).to(device)
        model.symmetric = model.symmetric if symmetric is None else symmetric
        return cls(model)

    def estimate(self, tracks: Tracks) -> Estimate:
        """Smooth tracks that are checked already, such as those of `Corpus.read`.

        rts makes the Kalman box if it did in training, and for tracks that have camera poses and no Kalman box.
        """
        model = self.model
        if model.prior == "noisy" or (model.rts is None and tracks.extrinsics is None):
            return predict(model, tracks, self._forward)
        from trackb.filters import prior

        if model.rts is not None:
            return predict(model, prior.with_rts_prior(tracks, model.symmetric, model.rts), self._forward)
        wanted = prior.posed(tracks) | (model.prior == "kalman")
        if tracks.kalman_valid is not None:
            wanted &= ~tracks.any(tracks.kalman_valid)
        if not wanted.any():
            return predict(model, tracks, self._forward)
        tracks = prior.with_rts_prior_on(wanted, tracks, model.symmetric)
        estimate = predict(model, tracks, self._forward)
        return replace(estimate, boxes=prior.keeping_shake(estimate.boxes, tracks, wanted, model.symmetric))

    def smooth(
        self,
        timestamps_ns: Array,
        center: Array,
        dims: Array | None = None,
        R: Array | None = None,
        measured_mask: Array | None = None,
        *,
        extrinsics: Array | None = None,
        at_ns: Array | None = None,
        **optional: Any,
    ) -> Smoothed:
        """Smooth one track of T frames.

        Args:
            timestamps_ns: [T] rising integers.
            center: [T, 3] in metres. A row with a NaN, here or in `dims` or `R`, counts as unmeasured.
            dims: [T, 3] full extents, or [3] if they are known and constant. Poses that have none are given some.
            R: [T, 3, 3] box to camera.
            measured_mask: [T] false where the estimator measured nothing.
            extrinsics: [T, 4, 4] camera to world. rts then averages in the world frame, and the model refines that.
            at_ns: The times to answer at, if not the input's.
            optional: For a model trained on them, `category`, and `kalman_center`, `kalman_dims`, `kalman_R` and
                `kalman_valid`.
        """
        track = {"timestamps_ns": timestamps_ns, "center": center, "dims": dims, "R": R}
        return self.smooth_many(
            [track | {"measured_mask": measured_mask, "extrinsics": extrinsics, "at_ns": at_ns} | optional]
        )[0]

    def smooth_many(self, tracks: Sequence[Mapping[str, Any]]) -> list[Smoothed]:
        """Smooth many tracks at once, each a mapping of `smooth`'s arguments.

        Tracks with the same `video_id` share a camera and inform one another. Without it, a track stands alone.
        """
        if not len(tracks):
            return []
        with torch.inference_mode():
            checked = tracks_from_arrays(tracks, self.model.symmetric)
            if checked.extrinsics is not None and self.model.prior == "noisy":
                raise InputError("This model reads no Kalman box, so extrinsics cannot help it. Leave them out.")
            everything = with_rates(checked, self.estimate(checked))
        arrays, results = everything._map(Tensor.numpy), []
        for number, (given, start, length) in enumerate(zip(tracks, checked.starts.tolist(), checked.lengths.tolist())):
            result = arrays._map(itemgetter(slice(start, start + length)))
            if given.get("at_ns") is not None:
                name, step = checked.name(number), float(checked.step_seconds[number])
                at = torch.from_numpy(read_stamps(given["at_ns"], name, "at_ns").copy())
                result = _resample(result._map(torch.from_numpy), at, step, name)._map(Tensor.numpy)
            if isinstance(given["center"], Tensor):
                result = result._map(partial(torch.tensor, device=given["center"].device))
            results.append(result)
        return results

    def stream(self, lag: int = 5, history: int = 128) -> "Stream":
        """Smooth one live track, answering `lag` frames late from the last `history` frames."""
        return Stream(self, lag, history)


class Stream:
    """Fixed-lag smoothing. Time and memory for each frame are constant, and the labels never change."""

    def __init__(self, smoother: Smoother, lag: int, history: int) -> None:
        if not 0 <= lag < history:
            raise InputError(f"lag must be from 0 to history - 1, and {lag} is not. Lower it, or raise history.")
        self._smoother, self._lag, self._kept = smoother, lag, max(history - 1, 1)
        self._frames = [
            np.empty(0, np.int64),
            *(np.empty((0, *shape)) for shape in _BOX_SHAPES),
        ]  # as `smooth` takes them
        self._latest: Smoothed | None = None  # of the frames kept, the last `_owed` of which are not yet returned
        self._owed = 0
        self._last: tuple[np.ndarray, np.ndarray] | None = None  # the last R given out, and its turn in a step
        self._assumed: np.ndarray | None = None

    def push(
        self, timestamp_ns: int, center: Array | None = None, dims: Array | None = None, R: Array | None = None
    ) -> Smoothed | None:
        """Add a frame, with no box for a miss. Returns the frame `lag` earlier, without a time axis, once it exists."""
        if dims is None and center is not None:  # a pose with no size keeps the one that its first frame suggests
            self._assumed = dims = assumed_dims(_copied(center, (3,))[None]) if self._assumed is None else self._assumed
        parts = zip((center, dims, R), _BOX_SHAPES)
        frame = int(timestamp_ns), *(np.full(shape, np.nan) if x is None else _copied(x, shape) for x, shape in parts)
        frames = [np.concatenate([earlier[-self._kept :], [x]]) for earlier, x in zip(self._frames, frame)]
        with banded.in_bulk():
            result = self._smoother.smooth(*frames)
        self._frames = frames  # only now: a refused frame must not stay
        self._latest, self._owed = result, self._owed + 1
        return self._release() if self._owed > self._lag else None

    def flush(self) -> list[Smoothed]:
        """The frames not yet returned, at the track's end."""
        return [self._release() for _ in range(self._owed)]

    def _release(self) -> Smoothed:
        """The oldest frame not yet returned."""
        assert self._latest is not None
        frame, self._owed = self._latest._map(itemgetter(-self._owed)), self._owed - 1
        if self._last is not None and self._smoother.model.symmetric:
            frame = _labelled_after(frame, *self._last)
        if np.isfinite(frame.R).all():
            stamps = self._frames[0][-2:]
            self._last = frame.R.copy(), float(stamps[-1] - stamps[0]) / 1e9 * frame.angular_velocity
        return frame


def _labelled_after(frame: Smoothed, last_R: np.ndarray, last_turn: np.ndarray) -> Smoothed:
    """Labelled like the last box, turned on as it was turning, so that a fast spin is not taken for new labels."""
    angle = math.acos(max(-1, min(1, (float(np.vdot(frame.R, last_R)) - 1) / 2)))
    if angle + math.hypot(*last_turn) < math.pi / 4:  # no other labels are as near
        return frame
    center, dims, R, before, turn = map(torch.from_numpy, (frame.center, frame.dims, frame.R, last_R, last_turn))
    boxes = Boxes(center, dims, R).labelled_like(rotvec_to_matrix(turn) @ before)
    return replace(frame, dims=boxes.dims.numpy(), R=boxes.R.numpy())


def _copied(value: Array, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(value.tolist() if isinstance(value, Tensor) else value, np.float64)
    if array.shape != shape:
        raise InputError(f"push takes one frame: center [3], dims [3] and R [3, 3], not {list(array.shape)}.")
    return array


def with_rates(tracks: Tracks, estimate: Estimate) -> Smoothed:
    """Rates are central differences, and one-sided at a track's ends."""
    boxes, index = estimate.boxes, torch.arange(tracks.frames)
    before, after = index - tracks.continues.long(), index + tracks.continues.roll(-1)
    span = (tracks.seconds[after] - tracks.seconds[before]).clamp_min(1e-12).to(boxes.center)[:, None]
    step = matrix_to_rotvec(boxes.R @ boxes.R[before].mT) * tracks.continues[:, None]
    velocity, spin = (boxes.center[after] - boxes.center[before]) / span, (step + step.roll(-1, 0).nan_to_num()) / span
    unknown = torch.full_like(span[:, 0], torch.nan)
    bounds = [unknown if bound is None else bound for bound in (estimate.center_bound, estimate.angle_bound)]
    return Smoothed(tracks.timestamps_ns, boxes.center, boxes.dims, boxes.R, velocity, spin, *bounds)


def _resample(track: Smoothed, at: Tensor, step_seconds: float, name: str) -> Smoothed:
    """Cubic in the center and geodesic in rotation between frames; at constant rates just past the ends."""
    stamps = track.timestamps_ns
    inside = at.clamp(stamps[0], stamps[-1])
    beyond = ((at - inside).double() / 1e9).to(track.center)[:, None]
    if (beyond.abs() > MAX_EXTRAPOLATION * step_seconds).any():
        raise InputError(
            f"{name}: at_ns is more than {MAX_EXTRAPOLATION} frames outside its times, {stamps[0]} to {stamps[-1]}. "
            "Ask for times within them."
        )
    before = torch.searchsorted(stamps, inside, right=True) - 1
    a, b = (track._map(itemgetter(i)) for i in (before, (before + 1).clamp_max(len(stamps) - 1)))
    span = (b.timestamps_ns - a.timestamps_ns).double()
    u = ((inside - a.timestamps_ns) / span.clamp_min(1)).to(track.center)
    boxes = Boxes(a.center, a.dims, a.R).blend(Boxes(b.center, b.dims, b.R), u)
    v, seconds, chord = u[:, None], (span / 1e9).to(u)[:, None], b.center - a.center
    bow = v * (1 - v) * ((1 - v) * (a.velocity * seconds - chord) - v * (b.velocity * seconds - chord))
    velocity, spin = a.velocity.lerp(b.velocity, v), a.angular_velocity.lerp(b.angular_velocity, v)
    doubt = 1 + beyond[:, 0].abs() / step_seconds
    center, R = boxes.center + bow + beyond * velocity, rotvec_to_matrix(beyond * spin) @ boxes.R
    bounds = a.center_uncertainty.lerp(b.center_uncertainty, u), a.rotation_uncertainty.lerp(b.rotation_uncertainty, u)
    return Smoothed(at, center, boxes.dims, R, velocity, spin, *(doubt * bound for bound in bounds))
