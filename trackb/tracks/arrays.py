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


def read_stamps(value: Array, name: str, key: str) -> np.ndarray:
    """[T] int64 nanoseconds."""
    stamps = _numbers(value, name, key)
    if stamps.ndim != 1 or not len(stamps):
        raise InputError(f"{name}: {key} has shape {list(stamps.shape)}. Give one time for each of one or more frames.")
    refuse_long(name, len(stamps))
    if not_nanoseconds(stamps):
        raise InputError(f"{name}: {key} has NaN, or looks like seconds. Give nanoseconds: round(seconds * 1e9).")
    return as_nanoseconds(stamps)


def _columns(given: Mapping[str, Any], name: str, with_kalman: bool, with_poses: bool) -> dict[str, np.ndarray]:
    """One track's arrays, with a row for each frame. They may be the caller's own."""
    if unknown := sorted(given.keys() - _KEYS):
        raise InputError(f"{name}: {unknown[0]} is not an input. The inputs are {', '.join(sorted(_KEYS))}.")
    stamps = read_stamps(given.get("timestamps_ns"), name, "timestamps_ns")

    def column(key: str, shape: tuple[int, ...], kind: type | None = None) -> np.ndarray:
        values, wanted = _numbers(given.get(key), name, key), (len(stamps), *shape)
        if key == "dims" and values.shape == shape:
            values = values[None].repeat(len(stamps), 0)
        if values.shape != wanted:
            raise InputError(f"{name}: {key} has shape {list(values.shape)}. Give {list(wanted)}, a row for each time.")
        return values.astype(kind or (np.float32 if values.dtype == np.float32 else np.float64), copy=False)

    def mask(key: str) -> np.ndarray:
        return np.ones(len(stamps), bool) if given.get(key) is None else column(key, (), bool)

    center = column("center", (3,))
    if given.get("dims") is None:
        given = {**given, "dims": assumed_dims(center)}
    columns = {"timestamps_ns": stamps, "center": center}
    columns |= {part: column(part, _SHAPES[part], center.dtype.type) for part in ("dims", "R")}
    if _has_kalman(given):
        columns |= {f"kalman_{x}": column(f"kalman_{x}", shape, center.dtype.type) for x, shape in _SHAPES.items()}
        columns["kalman_valid"] = mask("kalman_valid")
    elif with_kalman:
        columns |= {f"kalman_{part}": columns[part] for part in _SHAPES} | {"kalman_valid": np.zeros(len(stamps), bool)}
    if given.get("extrinsics") is not None:
        columns["extrinsics"] = poses = column("extrinsics", (4, 4), np.float64)
        if (np.abs(poses[:, 3, :3]) > 1e-6).any():
            raise InputError(f"{name}: extrinsics has a last row other than 0, 0, 0, 1. Is each matrix transposed?")
    elif with_poses:
        columns["extrinsics"] = np.broadcast_to(np.eye(4), (len(stamps), 4, 4))
    return columns | {"measured_mask": mask("measured_mask")}


def _has_kalman(given: Mapping[str, Any]) -> bool:
    return any(given.get(f"kalman_{part}") is not None for part in _SHAPES)


def tracks_from_arrays(given: Sequence[Mapping[str, Any]], symmetric: bool) -> Tracks:
    """Checked tracks, or an InputError that names the track and the argument."""
    with_kalman, with_poses = any(map(_has_kalman, given)), any(x.get("extrinsics") is not None for x in given)
    videos = [f"#{number}" if x.get("video_id") is None else str(x["video_id"]) for number, x in enumerate(given)]
    objects = [str(x.get("object_id", number)) for number, x in enumerate(given)]
    many = [_columns(x, track_name(*ids), with_kalman, with_poses) for x, *ids in zip(given, videos, objects)]
    joined = {key: torch.from_numpy(np.ascontiguousarray(np.concatenate([x[key] for x in many]))) for key in many[0]}
    raw = Tracks(
        video_id=videos,
        object_id=objects,
        category=[str(x.get("category", "")) for x in given],
        lengths=torch.tensor([len(x["center"]) for x in many]),
        timestamps_ns=joined["timestamps_ns"],
        measured=joined["measured_mask"],
        noisy=Boxes(*(joined[part] for part in _SHAPES)),
        kalman=Boxes(*(joined[f"kalman_{part}"] for part in _SHAPES)) if with_kalman else None,
        kalman_valid=joined.get("kalman_valid"),
        extrinsics=joined.get("extrinsics"),
    )
    findings = Findings()
    tracks, _ = clean(raw, findings, symmetric)
    findings.rename("noisy_", "")
    findings.raise_faults()
    return tracks
