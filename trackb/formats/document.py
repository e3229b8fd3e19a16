"""What every format has in common: a box on each row, and a way to write other boxes in their place."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trackb.errors import InputError
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import matrix_to_quaternion, quaternion_to_matrix, rotvec_to_matrix, same_hemisphere
from trackb.tracks.checks import Findings, clean, refuse_long
from trackb.tracks.tracks import Tracks, track_name

NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
MAX_STEP_SECONDS = 600  # a slower frame rate is a mistaken unit


@dataclass(frozen=True)
class Conventions:
    """What a file may leave unsaid. Each is an option of `trackb smooth` and `trackb import`."""

    time_unit: str | None = None
    fps: float | None = None
    length_unit: str | None = None
    angle_unit: str | None = None
    quaternion: str | None = None
    up: str = "y"
    dims: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Document:
    """A file's rows, in its own order."""

    path: Path
    places: list[int] | list[str]  # each row's line, or its file
    timestamps_ns: np.ndarray
    center: np.ndarray  # [n, 3] in metres, NaN for a miss
    R: Tensor
    write: Callable[[Boxes, Path], None]
    dims: np.ndarray | None = None  # None for a file of poses
    video_id: list[str] | None = None  # the file's name by default
    object_id: list[str] | None = None  # None for a file of one object
    category: list[str] | None = None
    measured: np.ndarray | None = None
    own_ids: bool = False  # whether ids, if any, are a tracker's own and say nothing of the ground truth's
    anonymous: bool = False  # whether the rows are detections, with no ids at all
    symmetric: bool = True

    def boxes(self, conventions: Conventions) -> Boxes:
        """[n]. Poses get `--dims`, or else a box of unequal sides at a size that suits their distance."""
        dims = self.dims if self.dims is not None else conventions.dims
        if dims is None:
            distance = np.linalg.norm(self.center, axis=1)
            dims = np.array([1.0, 0.7, 0.5]) * min(
                np.median(distance[distance > 0]) / 6 if (distance > 0).any() else 1, 5
            )
        return Boxes(torch.tensor(self.center), torch.tensor(np.broadcast_to(dims, self.center.shape)), self.R)

    def names(self) -> list[tuple[str, str]]:
        """Each row's video and object."""
        count = len(self.center)
        return list(zip(self.video_id or [self.path.stem] * count, self.object_id or ["0"] * count))

    def tracks(self, conventions: Conventions, findings: Findings, symmetric: bool = True) -> tuple[Tracks, Tensor]:
        """Checked tracks, and the row that each of their frames came from."""
        if self.anonymous:
            raise InputError(
                f"{self.path} holds detections with no track ids. Track them first, or use `trackb import`."
            )
        names = self.names()
        numbers = {name: number for number, name in enumerate(sorted(set(names)))}
        track = np.array([numbers[name] for name in names])
        lengths, order = np.bincount(track), np.lexsort((self.timestamps_ns, track))
        refuse_long(f"{self.path}: {track_name(*list(numbers)[lengths.argmax()])}", lengths.max())
        stamps = self.timestamps_ns[order]
        for at in np.flatnonzero((np.diff(stamps) == 0) & (np.diff(track[order]) == 0))[:1]:
            first, second = (self.places[row] for row in order[at : at + 2])
            raise InputError(
                f"{self.path}: {track_name(*names[order[at]])} has a repeated timestamp, {stamps[at] / 1e9:.6f} s, "
                f"in rows {first} and {second}. Keep one of them, or tell the objects apart with an object_id column."
            )
        raw = Tracks(
            video_id=[video for video, _ in numbers],
            object_id=[name for _, name in numbers],
            category=[self.category[row] if self.category else "" for row in order[lengths.cumsum() - lengths]],
            lengths=torch.from_numpy(lengths),
            timestamps_ns=torch.from_numpy(stamps),
            measured=torch.from_numpy(np.ones(len(order), bool) if self.measured is None else self.measured[order]),
            noisy=self.boxes(conventions)[order],
        )
        if (step := float(raw.step_seconds.median())) > MAX_STEP_SECONDS:
            raise InputError(
                f"{self.path}: its frames are {step:g} s apart, so the time's unit is in doubt. Set --time-unit."
            )
        tracks, _ = clean(raw, findings, symmetric and self.symmetric)
        findings.rename("noisy_", "")
        if findings.faults:
            fault = findings.faults[0]
            number = next(number for name, number in numbers.items() if track_name(*name) == fault.track)
            place = self.places[order[int(raw.starts[number]) + (fault.frame or 0)]]
            remedy = "Check --time-unit" if fault.column == "timestamps_ns" else "Correct it, or write NaN for a miss"
            raise InputError(f"{self.path}, row {place}: {replace(fault, frame=None, remedy=remedy)}")
        return tracks, torch.from_numpy(order)


def frames_to_ns(frames: np.ndarray, fps: float) -> np.ndarray:
    """The times of numbered frames."""
    return np.round(frames * (1e9 / fps)).astype(np.int64)


def numbers_in(names: list[str], source: Path) -> np.ndarray:
    """The last whole number in each file name, such as 12 in img000012.jpg."""
    found = [re.findall(r"[0-9]{1,19}", Path(name).stem) for name in names]
    if [] in found:
        raise InputError(f"{source}: the name {names[found.index([])]!r} has no frame number. Number every file.")
    return np.array([int(digits[-1]) for digits in found], np.uint64).astype(np.int64)


def read_quaternions(wxyz: np.ndarray) -> Tensor:
    """Matrices for quaternions as typed. Zeros are a miss; any other length far from one, the checks refuse."""
    q = torch.tensor(np.where(wxyz.any(-1, keepdims=True), wxyz, np.nan))
    length = q.norm(dim=-1, keepdim=True)
    return quaternion_to_matrix(q / length.where((length - 1).abs() < 0.05, 1))


def write_quaternions(R: Tensor, like: np.ndarray) -> np.ndarray:
    """[n, 4] as w, x, y, z, with the signs of the quaternions that they replace."""
    return same_hemisphere(matrix_to_quaternion(R), torch.tensor(like)).numpy()


def yaw_to_matrix(yaw: np.ndarray, axis: int) -> Tensor:
    """Turns about a coordinate axis."""
    return rotvec_to_matrix(torch.from_numpy(yaw[:, None] * np.eye(3)[axis]))


def matrix_to_yaw(R: Tensor, axis: int) -> np.ndarray:
    """The nearest turn about a coordinate axis, in (-π, π]."""
    i, j = (axis + 1) % 3, (axis + 2) % 3
    return torch.atan2(R[:, j, i] - R[:, i, j], R[:, i, i] + R[:, j, j]).numpy()
