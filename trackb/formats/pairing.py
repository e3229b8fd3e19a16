"""Pair an estimator's files with ground truth: a track for each true object, and an account of every other row."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from trackb.errors import InputError
from trackb.formats.conventions import Conventions
from trackb.formats.document import Document
from trackb.formats.grouping import boxes_of, group
from trackb.formats.ids import Ids
from trackb.formats.sampling import nearest, sample
from trackb.geometry.boxes import Boxes, rigid_transform
from trackb.tracks.checks import Findings
from trackb.tracks.tracks import Tracks, track_name

WITHIN_METRES = 2.0
NEAR = 0.4  # of the truth's time step: an estimate so near to a frame is of that frame
# Two files share their frames if this share of the estimates lies within so much of a step of the truth's.
SHARED, SAME_TIME = 0.98, 0.05
_NO_OBJECT, _NO_TIME = "of no true object", "at times with no ground truth"


@dataclass
class Ledger:
    """What became of the estimates. Each row is a keyframe, or is counted in `dropped`."""

    rows: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    interpolated: int = 0  # frames whose truth was
    strangers: list[str] = field(default_factory=list)  # estimated objects or videos that have no truth
    unseen: list[str] = field(default_factory=list)  # true objects that have no estimate
    respelt: dict[str, str] = field(default_factory=dict)  # the truth's id for an estimate's
    videos: set[str] = field(default_factory=set)  # the truth's


def _on_truths_frames(truth: Tracks, keys: Tracks) -> Tracks:
    place, away = nearest(keys.timestamps_ns, truth.timestamps_ns)
    measured = away <= NEAR * truth.step_seconds
    return replace(truth, noisy=keys.noisy[place].only(measured), measured=measured)


def _join(truth: Tracks, estimate: Tracks, symmetric: bool, ledger: Ledger) -> Tracks:
    """One object's track: on the truth's frames if the estimates are, and otherwise on their own."""
    assert truth.gt is not None and truth.gt_valid is not None
    if not estimate.measured.any() or not truth.gt_valid.any():
        return truth
    stamps, step = truth.timestamps_ns[truth.gt_valid], min(truth.step_seconds, estimate.step_seconds)
    gt = sample(stamps, truth.gt[truth.gt_valid], estimate.timestamps_ns, symmetric)
    known, on_frame = gt.dense | (gt.away <= step / 2), gt.away <= SAME_TIME * step
    if (on_frame & estimate.measured).sum() >= SHARED * (known & estimate.measured).sum():
        return _on_truths_frames(truth, estimate.where(estimate.measured))
    ledger.interpolated += int((known & ~on_frame).sum())
    names = {"video_id": truth.video_id, "object_id": truth.object_id, "category": truth.category}
    return replace(estimate, gt=gt.boxes, gt_valid=known, **names).where(known)


class Pairing:
    """The true objects of some documents, to which estimates are given."""

    def __init__(self, truths: list[Document], given: Conventions, ledger: Ledger) -> None:
        groups = [group(document, given, Findings()) for document in truths]
        true = Tracks.cat([x.tracks for x in groups])
        self.symmetric = any(x.symmetric for x in groups)
        self.dims = None if truths[0].dims is not None else given.dims or tuple(true.noisy.dims[0].tolist())
        if self.dims is not None:  # poses on both sides get the same box
            true.noisy.dims[:] = torch.tensor(self.dims, dtype=torch.float64)
        blank, nothing = true.noisy.only(torch.tensor(False)), torch.zeros_like(true.measured)
        self.truth = replace(true, noisy=blank, measured=nothing, gt=true.noisy, gt_valid=true.measured)
        self._true, self._given, self._ledger, self._videos = true.noisy, given, ledger, Ids(true.video_id)
        self._truths, self._joined = truths, dict[int, Tracks]()
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)
        for number, (video, name) in enumerate(zip(true.video_id, true.object_id)):
            if self._numbers[video].setdefault(name, number) != number:
                raise InputError(f"Two files of the truth hold {true.name(number)}. Keep one, or rename one's video.")
        ledger.videos.update(true.video_id)

    def _find(self, ids: Ids, name: str) -> str | None:
        if (found := ids.find(name)) not in (None, name):
            self._ledger.respelt[name] = str(found)
        return found

    def _video(self, name: str, lone: bool) -> str | None:
        return self.truth.video_id[0] if lone else self._find(self._videos, name)

    def _sized(self, document: Document) -> Conventions:
        if document.dims is None and self.dims is None and self._given.dims is None:
            raise InputError(f"{document.path} holds poses with no size. Give the object's with --dims X,Y,Z.")
        return replace(self._given, dims=self._given.dims or self.dims)

    def _is_lone(self, document: Document, only_file: bool) -> bool:
        """Whether each side is one video, which one of them knows only by its file's name. Those need not agree."""
        unnamed = not (document.names[0].video and self._truths[0].names[0].video)
        return only_file and len(self._numbers) == len(set(document.videos)) == 1 and (unnamed or len(self.truth) == 1)

    def by_id(self, document: Document, only_file: bool) -> None:
        """Give each true object the estimates that have its video and id."""
        sized, ledger, lone = self._sized(document), self._ledger, self._is_lone(document, only_file)
        grouped = group(document, self._given, Findings())
        found, self.symmetric = grouped.tracks, self.symmetric or grouped.symmetric
        if document.dims is None:
            found.noisy.dims[:] = torch.tensor(sized.dims, dtype=torch.float64)
        for reason, rows in document.untracked.items():
            ledger.dropped[reason] += int(rows.sum())
        ledger.dropped["that repeat a time"] += int((grouped.frame >= 0).sum()) - found.frames
        ledger.dropped["that are misses"] += int((~found.measured).sum())
        no_ids = not (document.names[0].object and self._truths[0].names[0].object)
        counts, objects = Counter(found.video_id), {video: Ids(names) for video, names in self._numbers.items()}
        for number, (own_video, own_name) in enumerate(zip(found.video_id, found.object_id)):
            estimate, video, name = found.select([number]), self._video(own_video, lone), None
            if video is not None:
                only_pair = no_ids and counts[own_video] == len(self._numbers[video]) == 1
                name = next(iter(self._numbers[video])) if only_pair else self._find(objects[video], own_name)
            if video is None or name is None:
                ledger.strangers.append(track_name(own_video, own_name))
                ledger.dropped[_NO_OBJECT] += int(estimate.measured.sum())
                continue
            if (true := self._numbers[video][name]) in self._joined:
                raise InputError(
                    f"{document.path}: {found.name(number)} is a second estimate of the truth's "
                    f"{self.truth.name(true)}. Keep one, or spell its id one way."
                )
            self._joined[true] = joined = _join(self.truth.select([true]), estimate, self.symmetric, ledger)
            ledger.dropped[_NO_TIME] += int(estimate.measured.sum() - joined.measured.sum())

    def _frames_by_time(self, classes: bool) -> dict[tuple[str, str, int], list[int]]:
        truth, frames = self.truth, defaultdict(list)
        assert truth.gt_valid is not None
        free = (truth.gt_valid & ~truth.measured).nonzero()[:, 0]
        for frame, track, stamp in zip(free.tolist(), truth.track[free].tolist(), truth.timestamps_ns[free].tolist()):
            frames[truth.video_id[track], truth.category[track] * classes, stamp].append(frame)
        return frames

    def _on_frames(self, document: Document, videos: list[str | None]) -> np.ndarray:
        """[n] each row's time, moved to the true frame that it is of."""
        truth, stamps = self.truth, torch.from_numpy(document.timestamps_ns.copy())
        for video in set(videos) - {None}:
            rows = torch.from_numpy(np.array([x == video for x in videos])[document.named])
            tracks = torch.tensor(list(self._numbers[str(video)].values()))
            frames = truth.timestamps_ns[truth.frames_of(tracks)].unique()
            place, away = nearest(frames, stamps[rows])
            stamps[rows] = frames[place].where(away <= NEAR * truth.step_seconds[tracks].median(), stamps[rows])
        return stamps.numpy()

    def by_distance(self, documents: list[Document], within: float | None) -> None:
        """In each frame, give each true box the nearest estimate of its category, one to one."""
        from scipy.optimize import linear_sum_assignment  # slow to import

        ledger, kinds = self._ledger, Ids(self.truth.category)
        classes = any(self.truth.category) and all(any(x.category for x in document.names) for document in documents)
        targets, true_centers = self._frames_by_time(classes), self._true.center.numpy()
        for document in documents:
            boxes, lone = boxes_of(document, self._sized(document)), self._is_lone(document, len(documents) == 1)
            videos = [self._video(name, lone) for name in document.videos]
            ledger.strangers += sorted(
                {f"video {own!r}" for own, video in zip(document.videos, videos) if video is None}
            )
            keys = [(video, kinds.find(x.category) if classes else "") for video, x in zip(videos, document.names)]
            candidates, pairs, seen = defaultdict(list), [], np.flatnonzero(document.seen)
            for row, named, stamp in zip(
                *(x.tolist() for x in (seen, document.named[seen], self._on_frames(document, videos)[seen]))
            ):
                candidates[*keys[named], stamp].append(row)
            # Scored estimates count by their score alone, however far off they are: that is BOP's rule.
            limit = within or (WITHIN_METRES if document.score is None else 1e9)
            for key in candidates.keys() & targets.keys():
                frames, rows = np.array(targets[key], int), np.array(candidates[key])
                if document.score is not None:
                    rows = rows[np.argsort(-document.score[rows], kind="stable")[: len(frames)]]
                distance = np.linalg.norm(true_centers[frames, None] - document.center[rows], axis=-1)
                matched = [
                    (frames[i], rows[j])
                    for i, j in zip(*linear_sum_assignment(np.fmin(distance, limit)))
                    if distance[i, j] < limit
                ]
                targets[key] = sorted(set(targets[key]) - {frame for frame, _ in matched})
                pairs += matched
            frames_matched, rows_matched = torch.tensor(pairs, dtype=torch.long).view(-1, 2).T
            self.truth.noisy.assign(frames_matched, boxes[rows_matched])
            self.truth.measured[frames_matched] = True
            ledger.dropped["that are misses"] += len(document) - len(seen)
            ledger.dropped["that match no true box"] += len(seen) - len(pairs)

    def tracks(self) -> Tracks:
        """Unchecked tracks of the true objects that have an estimate."""
        tracks = Tracks.cat([self.truth, *self._joined.values()])
        order = np.arange(len(self.truth))
        order[list(self._joined)] = len(self.truth) + np.arange(len(self._joined))
        seen = tracks.any(tracks.measured).numpy()[order]
        self._ledger.unseen += [self.truth.name(number) for number in np.flatnonzero(~seen)]
        return tracks.select(order[seen].tolist())


def thin(tracks: Tracks, every: int, trim: bool, min_keyframes: int, ledger: Ledger) -> Tracks:
    """Every nth frame of the tracks that have enough keyframes; with `trim`, from the first of those to the last."""
    keep = (torch.arange(tracks.frames) - tracks.starts[tracks.track]) % every == 0
    ledger.dropped["by --every"] += int((tracks.measured & ~keep).sum())
    if trim:
        keep &= tracks.spanned(tracks.measured & keep)
    keyframes = tracks.sum((tracks.measured & keep).long())
    ledger.dropped["by --min-keyframes"] += int(keyframes[keyframes < min_keyframes].sum())
    return tracks.where(keep).select((keyframes >= min_keyframes).nonzero()[:, 0])


def _rigid_fit(estimate: Boxes, truth: Boxes) -> Tensor:
    """[4, 4] the least-squares fit of the centers (Umeyama, 1991, without scale)."""
    ours, theirs = (boxes.center - boxes.center.mean(0) for boxes in (estimate, truth))
    covariance = theirs.T @ ours
    # A straight path leaves the turn about itself free, and the orientations then settle it.
    U, _, Vt = torch.linalg.svd(covariance + 1e-6 * (covariance.norm() + 1e-9) * (truth.R @ estimate.R.mT).mean(0))
    R = U @ torch.diag(torch.tensor([1, 1, torch.linalg.det(U @ Vt)], dtype=U.dtype)) @ Vt
    return rigid_transform(R, truth.center.mean(0) - R @ estimate.center.mean(0))


def aligned(tracks: Tracks) -> Tracks:
    """The tracks with each video's estimates moved, as one rigid body, onto its truth."""
    assert tracks.gt is not None and tracks.gt_valid is not None
    noisy, video = tracks.noisy.map(torch.clone), tracks.video[tracks.track]
    for number in video.unique():
        frames = video == number
        if (both := frames & tracks.measured & tracks.gt_valid).any():
            noisy.assign(frames, noisy[frames].transform(_rigid_fit(noisy[both], tracks.gt[both])))
    return replace(tracks, noisy=noisy)
