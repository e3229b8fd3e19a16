"""Pair an estimator's files with ground truth: a track for each true object, on the truth's own frames."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from trackb.errors import InputError
from trackb.formats import kitti, poses
from trackb.formats.document import Conventions, Document, frames_to_ns
from trackb.formats.opening import files_in, numeric_sheet
from trackb.formats.sheet import read_text
from trackb.geometry.boxes import Boxes, rigid_transform
from trackb.tracks.checks import Findings
from trackb.tracks.tracks import Tracks


def _nearest(stamps: Tensor, wanted: Tensor, tolerance_seconds: Tensor | float) -> tuple[Tensor, Tensor]:
    """For each wanted time, the place of the nearest of some sorted stamps, and whether it is near enough."""
    after = torch.searchsorted(stamps, wanted).clamp_max(len(stamps) - 1)
    before = (after - 1).clamp_min(0)
    place = before.where((stamps[before] - wanted).abs() < (stamps[after] - wanted).abs(), after)
    return place, (stamps[place] - wanted).abs() <= tolerance_seconds * 1e9


def _by_id(truth: Tracks, estimates: list[Document], conventions: Conventions, lone: bool, noisy: Boxes) -> None:
    numbers = {name: number for number, name in enumerate(zip(truth.video_id, truth.object_id))}
    for document in estimates:
        if lone and (document.video_id is None or len(truth) == 1):  # one file each: their names need not agree
            document = replace(document, video_id=truth.video_id[:1] * len(document.center))
        if len(truth) == 1 and document.object_id is None:
            document = replace(document, object_id=truth.object_id * len(document.center))
        found, _ = document.tracks(conventions, Findings())
        for number, name in enumerate(zip(found.video_id, found.object_id)):
            frames = found.frames_of(torch.tensor([number]))
            frames = frames[found.measured[frames]]
            if name in numbers and len(frames):
                target = truth.frames_of(torch.tensor([numbers[name]]))
                tolerance = 0.4 * truth.step_seconds[numbers[name]]
                place, near = _nearest(found.timestamps_ns[frames], truth.timestamps_ns[target], tolerance)
                noisy.assign(target[near], found.noisy[frames[place[near]]])


def _by_distance(
    truth: Tracks, estimates: list[Document], conventions: Conventions, within: float, noisy: Boxes
) -> None:
    targets = defaultdict(list)
    for frame, (track, stamp) in enumerate(zip(truth.track.tolist(), truth.timestamps_ns.tolist())):
        targets[truth.video_id[track], truth.category[track], stamp].append(frame)
    true_centers = truth.noisy.center.numpy()
    for document in estimates:
        candidates, pairs = defaultdict(list), []
        videos = [video for video, _ in document.names()]
        for row, key in enumerate(zip(videos, document.category or [], document.timestamps_ns.tolist())):
            candidates[key].append(row)
        for key in candidates.keys() & targets.keys():
            frames, rows = np.array(targets[key]), np.array(candidates[key])
            distance = np.linalg.norm(true_centers[frames, None] - document.center[rows], axis=-1)
            chosen = linear_sum_assignment(np.fmin(distance, within))
            pairs += [(frames[i], rows[j]) for i, j in zip(*chosen) if distance[i, j] < within]
        if pairs:
            frames_matched, rows_matched = torch.tensor(pairs).T
            noisy.assign(frames_matched, document.boxes(conventions)[rows_matched])


def pair(truths: list[Document], estimates: list[Document], conventions: Conventions, within: float) -> Tracks:
    """Unchecked tracks. KITTI boxes are matched by category and distance, and all others by id and time."""
    if conventions.dims is None and truths[0].dims is None:  # poses on both sides must get the same box
        conventions = replace(conventions, dims=tuple(truths[0].boxes(conventions).dims[0].tolist()))
    truth = Tracks.cat([document.tracks(conventions, Findings())[0] for document in truths if len(document.center)])
    noisy, lone = truth.noisy.only(torch.tensor(False)), len(truths) == len(estimates) == 1
    if estimates[0].own_ids:
        if lone:
            estimates = [replace(estimates[0], video_id=truth.video_id[:1] * len(estimates[0].center))]
        _by_distance(truth, estimates, conventions, within, noisy)
    else:
        _by_id(truth, estimates, conventions, lone, noisy)
    measured = noisy.center.isfinite().all(-1)
    if estimates[0].dims is None and truths[0].dims is not None and conventions.dims is None:
        raise InputError(f"{estimates[0].path} holds poses with no size. Give the object's with --dims X,Y,Z.")
    return replace(truth, noisy=noisy, measured=measured, gt=truth.noisy, gt_valid=truth.measured)


def thin(tracks: Tracks, every: int, trim: bool, min_keyframes: int) -> Tracks:
    """Every nth frame of the tracks that have enough keyframes; with `trim`, from the first of those to the last."""
    keep = (torch.arange(tracks.frames) - tracks.starts[tracks.track]) % every == 0
    if trim:
        keep &= tracks.spanned(tracks.measured & keep)
    enough = tracks.sum((tracks.measured & keep).long()) >= min_keyframes
    return tracks.where(keep).select(enough.nonzero()[:, 0])


def with_cameras(tracks: Tracks, source: Path, conventions: Conventions) -> Tracks:
    """Add camera-to-world poses from a file for each video: TUM poses, or a 3 × 4 matrix for each frame in turn."""
    files = (
        {file.stem: file for file in files_in(source)} if source.is_dir() else dict.fromkeys(tracks.video_id, source)
    )
    extrinsics = torch.full((tracks.frames, 4, 4), torch.nan, dtype=torch.float64)
    for number, video in enumerate(dict.fromkeys(tracks.video_id)):
        if video not in files or not (sheet := numeric_sheet(files[video], read_text(files[video]), (8, 12))):
            raise InputError(f"{source} has no camera poses for video {video!r}. Add {video}.txt, or drop --camera.")
        if len(sheet.rows[0]) == poses.TUM_WIDTH:
            camera, _ = poses.read_tum(sheet, conventions).tracks(conventions, Findings(), symmetric=False)
            stamps, T = camera.timestamps_ns, rigid_transform(camera.noisy.R, camera.noisy.center)
        else:
            sheet.require_width(12)
            rows = torch.tensor(np.stack([sheet.numbers(column) for column in range(12)], -1)).view(-1, 3, 4)
            stamps = torch.from_numpy(frames_to_ns(np.arange(len(rows)), conventions.fps or kitti.FPS))
            T = rigid_transform(rows[..., :3], rows[..., 3])
        frames = (tracks.video[tracks.track] == number).nonzero()[:, 0]
        place, near = _nearest(stamps, tracks.timestamps_ns[frames], 0.5 * tracks.step_seconds[tracks.track[frames]])
        if not near.any():
            raise InputError(f"{files[video]} has no pose at the times of video {video!r}. Give both one clock.")
        extrinsics[frames[near]] = T[place[near]]
    return replace(tracks, extrinsics=extrinsics)
