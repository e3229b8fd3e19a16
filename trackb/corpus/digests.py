"""Know a video by its ground truth, so that weights can say what they were trained on.

Each true pose is rounded and hashed, and a track is remembered by its few smallest hashes (a MinHash sketch). Ids,
clocks, estimates, dtypes, other columns and the video's other tracks have no part in it.
"""

from collections.abc import Collection, Iterator

import numpy as np

from trackb.corpus.corpus import SCAN_FRAMES, Corpus

PER_TRACK = 4  # digests kept; a trimmed or thinned track is still known if two of them are left in it
NEEDED = 2  # poses in common, since unrelated tracks may well start from one pose
GRID = 1e-3  # metres, and entries of R: coarse enough to survive being printed as text


def _mixed(words: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: each bit of a uint64 moves half of the result's."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _pose_hashes(corpus: Corpus, rows: np.ndarray | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Shard by shard, the row [K] and int64 hash [K] of each track's distinct true poses, sorted by both."""
    for shard in corpus.shards(rows, SCAN_FRAMES) if corpus.can_read("gt") else []:
        values, shard = corpus.stored_values(shard, ["gt_center", "gt_R"], [])
        poses = np.c_[values["gt_center"], values["gt_R"].reshape(-1, 9)].astype(np.float32)  # alike for both dtypes
        known = np.isfinite(poses).all(1) & values["gt_R"].any((1, 2))
        hashes = np.zeros(known.sum(), np.uint64)
        for column in poses[known].T:
            hashes = _mixed(hashes + np.rint(column.astype(np.float64) / GRID).astype(np.int64).view(np.uint64))
        row, hashes = np.repeat(shard, corpus.lengths[shard])[known], hashes.view(np.int64)
        order = np.lexsort((hashes, row))
        row, hashes = row[order], hashes[order]
        distinct = (np.diff(row, prepend=-1) != 0) | (hashes != np.roll(hashes, 1))
        yield row[distinct], hashes[distinct]


def video_digests(corpus: Corpus, rows: np.ndarray | None = None) -> set[int]:
    """The int64 digests by which the videos of these rows (by default all) will be known."""
    digests: set[int] = set()
    for row, hashes in _pose_hashes(corpus, rows):
        rank = np.arange(len(row)) - np.searchsorted(row, row)
        digests.update(hashes[rank < PER_TRACK].tolist())
    return digests


def seen_videos(corpus: Corpus, digests: Collection[int], rows: np.ndarray | None = None) -> list[str]:
    """The videos, of those in `rows` (by default all), that have a track of which `digests` were taken."""
    wanted, seen = np.fromiter(digests, np.int64, len(digests)), set()
    for row, hashes in _pose_hashes(corpus, rows) if digests else []:
        poses, shared = np.bincount(row), np.bincount(row, np.isin(hashes, wanted))
        seen |= {corpus.video_id[i] for i in np.flatnonzero(shared >= poses.clip(1, NEEDED))}
    return sorted(seen)
