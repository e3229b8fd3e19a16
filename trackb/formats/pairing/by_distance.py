"""In each frame, give each true box the nearest estimate of its category, one to one."""

from collections import defaultdict
from typing import TypeAlias

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from trackb.formats.conventions import Conventions
from trackb.formats.document import Document
from trackb.formats.grouping import boxes_of
from trackb.formats.ids import Ids
from trackb.formats.pairing.truth import NEAR, Truth
from trackb.formats.sampling import nearest
from trackb.tracks.checks import MAX_METRES
from trackb.tracks.tracks import Tracks

WITHIN_METRES = 2.0
Pools: TypeAlias = dict[tuple[str | None, str | None, int], list[int]]  # frames or rows, by video, category and time


def _true_pools(truth: Truth, by_category: bool) -> Pools:
    tracks, frames = truth.tracks, truth.valid.nonzero()[:, 0]
    pools: Pools = defaultdict(list)
    for frame, track, stamp in zip(*(x.tolist() for x in (frames, tracks.track[frames], tracks.timestamps_ns[frames]))):
        pools[tracks.video_id[track], tracks.category[track] if by_category else "", stamp].append(frame)
    return pools


def _true_times(truth: Truth, document: Document, videos: list[str | None]) -> list[int]:
    """Each row's time, moved to the true frame that it is of."""
    tracks, stamps = truth.tracks, torch.from_numpy(document.timestamps_ns.copy())
    for video in {video for video in videos if video is not None}:
        rows = torch.from_numpy(np.array([x == video for x in videos])[document.named])
        objects = torch.tensor(list(truth.objects[video].values()))
        frames = tracks.timestamps_ns[tracks.frames_of(objects)].unique()
        place, away = nearest(frames, stamps[rows])
        stamps[rows] = frames[place].where(away <= NEAR * tracks.step_seconds[objects].median(), stamps[rows])
    return stamps.tolist()


def _estimated_pools(truth: Truth, document: Document, by_category: bool, only_file: bool) -> Pools:
    found, categories = truth.videos_for(document, only_file), Ids(truth.tracks.category)
    truth.ledger.strangers += [f"video {own!r}" for own, video in found.items() if video is None]
    kinds = {x.category: categories.find(x.category) if by_category else "" for x in document.names}
    truth.ledger.strangers += [f"category {own!r}" for own, kind in kinds.items() if kind is None]
    videos = [found[video] for video in document.videos]
    stamps, named = _true_times(truth, document, videos), document.named.tolist()
    pools: Pools = defaultdict(list)
    for row in np.flatnonzero(document.seen).tolist():
        pools[videos[named[row]], kinds[document.names[named[row]].category], stamps[row]].append(row)
    return pools


def _match(
    true: np.ndarray, frames: list[int], document: Document, rows: list[int], within: float | None
) -> dict[int, int]:
    """The row for each frame of one pool. Of scored rows the best count, however far off they are: BOP's rule."""
    if (score := document.score) is not None:
        rows = sorted(rows, key=lambda row: -score[row])[: len(frames)]
    limit = within or (WITHIN_METRES if score is None else MAX_METRES)
    distance = np.linalg.norm(true[frames][:, None] - document.center[rows], axis=-1)
    chosen = zip(*linear_sum_assignment(np.fmin(distance, limit)))
    return {frames[i]: rows[j] for i, j in chosen if distance[i, j] < limit}


def pair(truth: Truth, documents: list[Document], within: float | None, only_file: bool) -> Tracks:
    """The truth's tracks, unchecked, with whatever estimates they have."""
    by_category = any(truth.tracks.category) and all(any(x.category for x in found.names) for found in documents)
    tracks, free, centers = truth.tracks, _true_pools(truth, by_category), truth.boxes.center.numpy()
    truth.ledger.methods.add("category and distance" if by_category else "distance")
    for document in documents:
        boxes, pairs = boxes_of(document, Conventions(dims=truth.dims_for(document))), dict[int, int]()
        for key, rows in _estimated_pools(truth, document, by_category, only_file).items():
            if free.get(key):
                pairs |= _match(centers, free[key], document, rows, within)
                free[key] = [frame for frame in free[key] if frame not in pairs]
        frames, chosen = torch.tensor(list(pairs.items()), dtype=torch.long).view(-1, 2).T
        tracks.noisy.assign(frames, boxes[chosen])
        tracks.measured[frames] = True
        truth.ledger.dropped["that are misses"] += int((~document.seen).sum())
        truth.ledger.dropped["that match no true box"] += int(document.seen.sum()) - len(pairs)
    return tracks
