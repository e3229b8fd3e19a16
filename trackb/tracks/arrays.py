"""Users' arrays to checked tracks."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from trackb.errors import InputError
from trackb.geometry.boxes import Boxes
from trackb.tracks.checks import Findings, clean, refuse_long
from trackb.tracks.times import as_nanoseconds, not_nanoseconds
from trackb.tracks.tracks import Tracks, track_name

Array: TypeAlias = Any  # a NumPy array, a tensor on any device, or nested lists
_SHAPES = {"center": (3,), "dims": (3,), "R": (3, 3)}
_KEYS = {
    "timestamps_ns", "measured_mask", "at_ns", "video_id", "object_id", "category", "kalman_valid", "extrinsics",
    *_SHAPES, *(f"kalman_{part}" for part in _SHAPES),
}  # fmt: skip


def _numbers(value: Array, name: str, key: str) -> np.ndarray:
    if isinstance(value, Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).detach().cpu().numpy()
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{name}: {key} is ragged. Give every frame the same shape, with NaN for a miss.") from None
    if array.dtype.kind not in "biufM":
        raise InputError(f"{name}: {key} is missing or holds more than numbers. Give an array, with NaN for a miss.")
    return array


def assumed_dims(center: np.ndarray) -> np.ndarray:
    """[3] a box for poses [T, 3] that have none: of unequal sides, and of a size that suits their distance."""
    distance = np.linalg.norm(center, axis=1)
    distance = distance[distance > 0]  # a miss is NaN or zeros
    return np.array([1.0, 0.7, 0.5]) * (min(np.median(distance) / 6, 5) if len(distance) else 1)


def read_stamps(value: Array, name: str, key: str) -> Tensor:
    """[T] int64 nanoseconds."""
    stamps = _numbers(value, name, key)
    if stamps.ndim != 1 or not len(stamps):
        raise InputError(f"{name}: {key} has shape {list(stamps.shape)}. Give one time for each of one or more frames.")
    refuse_long(name, len(stamps))
    if not_nanoseconds(stamps):
        raise InputError(f"{name}: {key} has NaN, or looks like seconds. Give nanoseconds: round(seconds * 1e9).")
    return torch.from_numpy(as_nanoseconds(stamps).copy())


def _track(given: Mapping[str, Any], number: int, with_kalman: bool, with_poses: bool) -> Tracks:
    video = f"#{number}" if given.get("video_id") is None else str(given["video_id"])
    name = track_name(video, object_id := str(given.get("object_id", number)))
    if unknown := sorted(set(given) - _KEYS):
        raise InputError(f"{name}: {unknown[0]} is not an input. The inputs are {', '.join(sorted(_KEYS))}.")
    stamps = read_stamps(given.get("timestamps_ns"), name, "timestamps_ns")

    def column(key: str, shape: tuple[int, ...]) -> Tensor:
        values, wanted = _numbers(given.get(key), name, key), (len(stamps), *shape)
        if values.shape != wanted and not (key == "dims" and values.shape == shape):
            raise InputError(f"{name}: {key} has shape {list(values.shape)}. Give {list(wanted)}, a row for each time.")
        kind = bool if not shape else np.float32 if values.dtype == np.float32 else np.float64
        return torch.from_numpy(np.array(np.broadcast_to(values, wanted), kind, order="C"))

    def mask(key: str) -> Tensor:
        return torch.ones(len(stamps), dtype=torch.bool) if given.get(key) is None else column(key, ())

    if given.get("dims") is None:
        given = {**given, "dims": assumed_dims(column("center", (3,)).numpy())}
    noisy = Boxes(*(column(part, shape) for part, shape in _SHAPES.items()))
    noisy, kalman, valid = noisy.to(noisy.center.dtype), None, None
    if _has_kalman(given):
        kalman = Boxes(*(column(f"kalman_{part}", shape) for part, shape in _SHAPES.items())).to(noisy.center.dtype)
        valid = mask("kalman_valid")
    elif with_kalman:
        kalman, valid = noisy, torch.zeros(len(stamps), dtype=torch.bool)
    names = [video], [object_id], [str(given.get("category", ""))]
    poses = None
    if given.get("extrinsics") is not None:
        poses = column("extrinsics", (4, 4)).double()
        if (poses[:, 3, :3].abs() > 1e-6).any():
            raise InputError(f"{name}: extrinsics has a last row other than 0, 0, 0, 1. Is each matrix transposed?")
    elif with_poses:
        poses = torch.eye(4, dtype=torch.float64).expand(len(stamps), 4, 4)
    lengths = torch.tensor([len(stamps)])
    return Tracks(*names, lengths, stamps, mask("measured_mask"), noisy, kalman, valid, extrinsics=poses)


def _has_kalman(given: Mapping[str, Any]) -> bool:
    return any(given.get(f"kalman_{part}") is not None for part in _SHAPES)


def tracks_from_arrays(given: Sequence[Mapping[str, Any]], symmetric: bool) -> Tracks:
    """Checked tracks, or an InputError that names the track and the argument."""
    with_kalman, with_poses = any(map(_has_kalman, given)), any(x.get("extrinsics") is not None for x in given)
    many = [_track(track, number, with_kalman, with_poses) for number, track in enumerate(given)]
    findings = Findings()
    tracks, _ = clean(many[0] if len(many) == 1 else Tracks.cat(many), findings, symmetric)
    findings.rename("noisy_", "")
    findings.raise_faults()
    return tracks
