"""Give each true object the estimates that have its video and id."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import torch

from trackb.errors import InputError
from trackb.formats.conventions import Conventions
from trackb.formats.document import Document
from trackb.formats.grouping import group
from trackb.formats.ids import Ids
from trackb.formats.pairing.truth import NEAR, Truth
from trackb.formats.sampling import nearest, sample
from trackb.tracks.checks import Findings
from trackb.tracks.tracks import Tracks

# Two files share their frames if this share of the estimates lies within so much of a step of the truth's.
SHARED, SAME_TIME = 0.98, 0.05


def _join(truth: Truth, number: int, estimate: Tracks) -> Tracks:
    """One object's track: on the truth's frames if the estimates are, and otherwise on their own."""
    true = truth.tracks.select([number])
    assert true.gt is not None and true.gt_valid is not None
    if not estimate.measured.any() or not true.gt_valid.any():
        return true
    gt = sample(true.timestamps_ns[true.gt_valid], true.gt[true.gt_valid], estimate.timestamps_ns, truth.symmetric)
    step = torch.minimum(true.step_seconds, estimate.step_seconds)
    known, on_frame = gt.dense | (gt.away <= step / 2), gt.away <= SAME_TIME * step
    if (on_frame & estimate.measured).sum() >= SHARED * (known & estimate.measured).sum():
        keys = estimate.where(estimate.measured)
        place, away = nearest(keys.timestamps_ns, true.timestamps_ns)
        measured = away <= NEAR * true.step_seconds
        return replace(true, noisy=keys.noisy[place].only(measured), measured=measured)
    truth.ledger.interpolated += int((known & ~on_frame).sum())
    own_frames = replace(estimate, video_id=true.video_id, object_id=true.object_id, category=true.category)
    return replace(own_frames, gt=gt.boxes, gt_valid=known).where(known)


def _tracks(truth: Truth, document: Document, given: Conventions) -> Tracks:
    """A document's tracks, with its other rows entered in the ledger."""
    dims, grouped, dropped = truth.dims_for(document), group(document, given, Findings()), truth.ledger.dropped
    truth.symmetric |= grouped.symmetric
    if document.dims is None:
        grouped.tracks.noisy.dims[:] = torch.tensor(dims, dtype=torch.float64)
    dropped.update({f"that are {reason}": int(rows.sum()) for reason, rows in document.untracked.items()})
    dropped["that repeat a time"] += int((grouped.frame >= 0).sum()) - grouped.tracks.frames
    dropped["that are misses"] += int((~grouped.tracks.measured).sum())
    return grouped.tracks


def _namesakes(truth: Truth, document: Document, found: Tracks, only_file: bool) -> Iterator[int | None]:
    """The true track of each that was found. A video's only objects are a pair if either side has no ids."""
    videos, counts = truth.videos_for(document, only_file), Counter(found.video_id)
    ids = {video: Ids(truth.objects[video]) for video in videos.values() if video is not None}
    both_named = truth.has_ids and document.names[0].object
    for own_video, own_name in zip(found.video_id, found.object_id):
        if (video := videos[own_video]) is None:
            yield None
        elif not both_named and counts[own_video] == len(truth.objects[video]) == 1:
            yield from truth.objects[video].values()
        else:
            yield truth.objects[video].get(truth.find(ids[video], own_name) or "")


def pair(truth: Truth, documents: list[Document], given: Conventions, only_file: bool) -> Tracks:
    """The truth's tracks, unchecked, with whatever estimates they have."""
    ledger, joined = truth.ledger, dict[int, Tracks]()
    for document in documents:
        ledger.methods.add("id and time")
        found = _tracks(truth, document, given)
        for number, true in enumerate(_namesakes(truth, document, found, only_file)):
            estimate = found.select([number])
            if true is None:
                ledger.strangers.append(found.name(number))
                ledger.dropped["of no true object"] += int(estimate.measured.sum())
            elif true in joined:
                raise InputError(
                    f"{document.path}: {found.name(number)} is a second estimate of the truth's "
                    f"{truth.tracks.name(true)}. Keep one, or spell its id one way."
                )
            else:
                joined[true] = _join(truth, true, estimate)
                lost = estimate.measured.sum() - joined[true].measured.sum()
                ledger.dropped["at times with no ground truth"] += int(lost)
    return Tracks.cat([joined[x] if x in joined else truth.tracks.select([x]) for x in range(len(truth.tracks))])
