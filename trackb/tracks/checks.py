"""Tell faults, which stop a job, from the oddities that real pipelines produce, which are mended and counted."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from trackb.errors import InputError
from trackb.geometry import labellings
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import dot, matrix_to_quaternion, quaternion_to_matrix
from trackb.tracks.times import too_fast
from trackb.tracks.tracks import Tracks
from trackb.wording import counted

ROTATION_TOLERANCE = 0.03  # on each entry of RᵀR - I; matrices typed to two decimals pass
MAX_METRES = 1e9
MIN_METRES = 1e-9
MAX_TRACK_FRAMES = 5_000_000
AT_CAMERA = 1e-6  # metres; E_pose divides by the true range


def refuse_long(name: str, frames: int) -> None:
    """Raise, before any work is done, for a track past the limit."""
    if frames > MAX_TRACK_FRAMES:
        raise InputError(f"{name} has {frames:,} frames, and the limit is {MAX_TRACK_FRAMES:,}. Split it in time.")


@dataclass(frozen=True)
class Fault:
    """One thing wrong with one track."""

    track: str
    column: str
    problem: str
    remedy: str
    frame: int | None = None

    def __str__(self) -> str:
        at = "" if self.frame is None else f" at frame {self.frame}"
        return f"{self.track}, column {self.column}: {self.problem}{at}. {self.remedy}."


@dataclass
class Findings:
    """What reading some tracks has turned up."""

    faults: list[Fault] = field(default_factory=list)
    oddities: Counter[str] = field(default_factory=Counter)
    checksum: int = 0  # of the numbers read; a sum, so that it does not depend on how they were sharded

    def summary(self) -> str:
        """The oddities, in one line."""
        return f"Handled {counted(self.oddities)}." if any(self.oddities.values()) else "Nothing needed mending."

    def rename(self, old: str, new: str) -> None:
        """Call columns what the user's input calls them."""
        self.faults = [replace(fault, column=fault.column.replace(old, new)) for fault in self.faults]

    def raise_faults(self, source: object = "", advice: str = "") -> None:
        """Raise an InputError for the first fault, if there is one."""
        if self.faults:
            more = f" Further faults: {len(self.faults) - 1:,}." if len(self.faults) > 1 else ""
            raise InputError(f"{source}{': ' if source else ''}{self.faults[0]}{more} {advice}".strip())


class _Inspector:
    """Looks at whole columns at once, and remembers which tracks are at fault."""

    def __init__(self, tracks: Tracks, findings: Findings, symmetric: bool) -> None:
        self.tracks, self.findings = tracks, findings
        self.symmetries = labellings.ALL if symmetric else labellings.PLAIN
        self.faulty: set[int] = set()

    def fault(self, frames: Tensor, column: str, problem: str, remedy: str) -> None:
        if not frames.any():
            return
        where = frames.nonzero()[:, 0]
        tracks, counts = self.tracks.track[where].unique_consecutive(return_counts=True)
        firsts = where[counts.cumsum(0) - counts] - self.tracks.starts[tracks]
        for track, frame in zip(tracks.tolist(), firsts.tolist()):
            self.findings.faults.append(Fault(self.tracks.name(track), column, problem, remedy, frame))
            self.faulty.add(track)

    def count(self, what: str, mask: Tensor) -> None:
        self.findings.oddities[what] += int(np.count_nonzero(mask.numpy()))

    def boxes(self, source: str, boxes: Boxes, claimed: Tensor, mask_name: str) -> tuple[Boxes, Tensor]:
        """Finite, proper boxes, and which of them were usable as stored. Only `claimed` frames can be at fault."""
        center, dims, R = boxes.center, boxes.dims, boxes.R
        extent, turn = center.abs().amax(-1), R.flatten(1).abs().amax(-1)
        no_pose = (turn == 0) & ((extent == 0) | (dims == 0).all(-1))
        blank = (extent + turn + dims.sum(-1)).isnan() | no_pose
        identity = torch.eye(3, dtype=R.dtype)
        skew = (R.mT @ R - identity).flatten(1).abs().amax(-1)
        flat, twisted = dims.amin(-1) < MIN_METRES, ~(skew <= ROTATION_TOLERANCE)
        far, huge = extent > MAX_METRES, dims.amax(-1) > MAX_METRES
        usable = ~(blank | flat | twisted | far | huge)
        if not usable.all():
            stated, skip = claimed & ~blank, f", or {mask_name} there"
            self.fault(stated & flat, f"{source}_dims", "a size is not positive", f"Store full extents{skip}")
            self.fault(stated & twisted, f"{source}_R", "not a rotation", f"Store an orthonormal matrix{skip}")
            for frames, part in ((far, "center"), (huge, "dims")):
                self.fault(stated & frames, f"{source}_{part}", f"over {MAX_METRES:g} m", f"Store metres{skip}")
            boxes = boxes.where(usable, Boxes(identity[2], identity.sum(0), identity))
            R = boxes.R

        mirrored = dot(torch.linalg.cross(R[:, 0], R[:, 1]), R[:, 2])[:, 0] < 0
        self.count("boxes with det R = -1", mirrored & claimed)
        rough = usable & (skew > 1e-5)
        if (mirrored | rough).any():
            R = R.clone()
            R[mirrored, :, 2] *= -1  # the same box
            R[rough] = quaternion_to_matrix(matrix_to_quaternion(R[rough], squarings=2))
        return Boxes(boxes.center, boxes.dims, R), usable

    def noisy(self) -> tuple[Boxes, Tensor]:
        tracks = self.tracks
        boxes, usable = self.boxes("noisy", tracks.noisy, tracks.measured, "set measured_mask to false")
        self.count("unmeasured frames with no box", ~usable & ~tracks.measured)
        self.count("keyframes with no box, taken as misses", ~usable & tracks.measured)
        measured = tracks.measured & usable
        unkeyed = ~tracks.any(measured)
        self.count("tracks with no keyframe", unkeyed)
        return tracks.fill(boxes, usable, self.symmetries), measured | (usable & unkeyed[tracks.track])

    def extrinsics(self, poses: Tensor) -> Tensor:
        """Camera poses with lost ones replaced by the nearest; a track with none stays in the camera frame."""
        R, identity = poses[:, :3, :3], torch.eye(4, dtype=poses.dtype)
        skew = (R.mT @ R - identity[:3, :3]).flatten(1).abs().amax(-1)
        usable = poses.flatten(1).sum(-1).isfinite() & (skew <= ROTATION_TOLERANCE)
        self.count("frames with no camera pose", ~usable)
        return poses.where(usable[:, None, None], identity)[self.tracks.neighbours(usable)[0]]


def clean(tracks: Tracks, findings: Findings, symmetric: bool = True) -> tuple[Tracks, Tensor]:
    """The sound tracks, mended, and their positions in `tracks`. The rest are named in `findings.faults`."""
    inspect = _Inspector(tracks, findings, symmetric)
    step = tracks.timestamps_ns.diff(prepend=tracks.timestamps_ns[:1])
    inspect.fault(tracks.continues & (step < 0), "timestamps_ns", "time runs backwards", "Sort the frames by time")
    inspect.fault(tracks.continues & (step == 0), "timestamps_ns", "a time is repeated", "Keep one box for each time")
    hasty = tracks.any(tracks.continues & (step > 0)) & too_fast(tracks.step_seconds)
    brief = tracks.continues & (step > 0) & hasty[tracks.track]
    inspect.fault(brief, "timestamps_ns", "frames are under 0.25 ms apart", "Store nanoseconds, not a coarser unit")
    inspect.count("tracks of one frame", tracks.lengths == 1)

    noisy, measured = inspect.noisy()
    mended = tracks.changed(noisy=noisy, measured=measured)
    everywhere = torch.ones_like(measured)
    if tracks.kalman is not None:
        claimed = everywhere if tracks.kalman_valid is None else tracks.kalman_valid
        kalman, usable = inspect.boxes("kalman", tracks.kalman, claimed, "set kalman_valid to false")
        inspect.count("frames with no Kalman box", ~usable)
        valid = claimed & usable
        kalman = tracks.fill(kalman, valid, inspect.symmetries).where(tracks.any(valid)[tracks.track], noisy)
        mended = mended.changed(kalman=kalman, kalman_valid=valid)
    if tracks.gt is not None:
        claimed = everywhere if tracks.gt_valid is None else tracks.gt_valid
        gt, usable = inspect.boxes("gt", tracks.gt, claimed, "store NaN")
        inspect.count("frames with no ground truth", ~usable)
        inspect.count("frames with the target at or behind the camera", usable & (gt.center[:, 2] <= 0))
        mended = mended.changed(gt=gt, gt_valid=claimed & usable & (gt.center.norm(dim=-1) > AT_CAMERA))
    if tracks.extrinsics is not None:
        mended = mended.changed(extrinsics=inspect.extrinsics(tracks.extrinsics))

    kept = torch.tensor([i for i in range(len(tracks)) if i not in inspect.faulty], dtype=torch.long)
    return (mended.select(kept) if inspect.faulty else mended), kept


def checked(tracks: Tracks, source: object = "", symmetric: bool = True) -> Tracks:
    """`tracks` mended, or an InputError that names `source` and the first fault."""
    findings = Findings()
    tracks, _ = clean(tracks, findings, symmetric)
    findings.raise_faults(source)
    return tracks
