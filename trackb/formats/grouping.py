"""A document's rows as checked tracks, and the way back."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from trackb.errors import InputError
from trackb.formats import flips, mixtures
from trackb.formats.conventions import Conventions
from trackb.formats.document import Document, Name
from trackb.geometry.boxes import Boxes
from trackb.tracks.arrays import assumed_dims
from trackb.tracks.checks import Findings, clean, refuse_long
from trackb.tracks.tracks import Tracks, track_name

MAX_STEP_SECONDS = 600  # a slower frame rate is a mistaken unit
RESIZED = 1.5  # times; a box that grows or shrinks so much as its class changes is another object


@dataclass(frozen=True)
class Grouped:
    """The tracks of a document."""

    tracks: Tracks
    frame: np.ndarray  # [n] each row's frame of the tracks, or -1; rows of one object and time share theirs
    symmetric: bool


def boxes_of(document: Document, given: Conventions) -> Boxes:
    """[n]. Poses get `--dims`, or else a size that suits their distance."""
    dims = document.dims if document.dims is not None else given.dims or assumed_dims(document.center)
    return Boxes(torch.from_numpy(document.center), torch.tensor(np.broadcast_to(dims, (len(document), 3))), document.R)


def tracked_rows(document: Document) -> np.ndarray:
    """The rows that belong to some track."""
    return np.flatnonzero(~np.any([np.zeros(len(document), bool), *document.untracked.values()], 0))


def _numbered(keys: list[tuple[str, str]]) -> np.ndarray:
    places = {key: place for place, key in enumerate(sorted(set(keys)))}
    return np.array([places[key] for key in keys])


def _in_order(document: Document, rows: np.ndarray, track: np.ndarray) -> np.ndarray:
    """By track and time, with a measurement before a miss."""
    return rows[np.lexsort((~document.seen[rows], document.timestamps_ns[rows], track[rows]))]


def _objects(document: Document, rows: np.ndarray, boxes: Boxes) -> list[Name]:
    """`document.names`, complete. Where ids start afresh in each class, so that 7 is two objects, it is 7/Car."""
    names = [Name(video, name.object or "0", name.category) for video, name in zip(document.videos, document.names)]
    track = _numbered([name[:2] for name in names])
    if track.max() + 1 == len(names):
        return names
    order = _in_order(document, rows[document.seen[rows]], track[document.named])
    named = document.named[order]
    changes = np.flatnonzero((np.diff(named) != 0) & (np.diff(track[named]) == 0))
    before, after = order[changes], order[changes + 1]
    sides = boxes.dims.numpy().max(-1)
    apart = (
        (document.timestamps_ns[before] == document.timestamps_ns[after])
        | (np.linalg.norm(document.center[after] - document.center[before], axis=-1) > sides[before])
        | (np.abs(np.log(sides[after].clip(1e-9) / sides[before].clip(1e-9))) > np.log(RESIZED))
    )
    shared = np.isin(track, track[named[changes[apart]]])
    return [x._replace(object=f"{x.object}/{x.category}") if split else x for x, split in zip(names, shared)]


def _raise_fault(document: Document, raw: Tracks, rows: np.ndarray, findings: Findings) -> None:
    fault = findings.faults[0]
    track = next(number for number in range(len(raw)) if raw.name(number) == fault.track)
    remedy = "Check --time-unit" if fault.column == "timestamps_ns" else "Correct it, or write NaN for a miss"
    place = document.place(rows[int(raw.starts[track]) + (fault.frame or 0)])
    raise InputError(
        f"{place}: {replace(fault, column=fault.column.removeprefix('noisy_'), frame=None, remedy=remedy)}"
    )


def group(document: Document, given: Conventions, findings: Findings, skip_faulty: bool = False) -> Grouped:
    """Sort the rows into tracks and check them.

    Boxes are symmetric: a flip is another name for the same box. Poses with no size may be a camera's or a robot's, so
    they are symmetric only if they show flips.
    """
    if not len(rows := tracked_rows(document)):
        reason = next(reason for reason, untracked in document.untracked.items() if untracked.any())
        raise InputError(f"{document.path} holds {reason}. Track them first, or use `trackb import`.")
    boxes = boxes_of(document, given)
    names = _objects(document, rows, boxes)
    track = _numbered([name[:2] for name in names])[document.named]
    order = _in_order(document, rows, track)
    opens = np.diff(track[order], prepend=-1) != 0
    repeats = ~opens & (np.diff(document.timestamps_ns[order], prepend=0) == 0)
    starts, rows = np.r_[np.flatnonzero(opens), len(order)], order[~repeats]
    firsts = [names[place] for place in document.named[order[opens]]]
    refuse_long(f"{document.path}: {track_name(*firsts[np.diff(starts).argmax()][:2])}", np.diff(starts).max())
    for number in np.unique(opens.cumsum()[repeats] - 1):
        span = slice(starts[number], starts[number + 1])
        mixtures.refuse_repeats(document, order[span], repeats[span], boxes.dims.numpy(), firsts[number])
    if not (document.one_object or "id" in given.columns or any(name.object for name in document.names)):
        mixtures.refuse_mixture(document, rows[track[rows] == np.bincount(track[rows]).argmax()], boxes.dims.numpy())

    raw = Tracks(
        video_id=[name.video for name in firsts],
        object_id=[name.object for name in firsts],
        category=[name.category for name in firsts],
        lengths=torch.from_numpy(np.bincount(opens.cumsum()[~repeats] - 1)),
        timestamps_ns=torch.from_numpy(document.timestamps_ns[rows]),
        measured=torch.from_numpy(np.ones(len(rows), bool) if document.measured is None else document.measured[rows]),
        noisy=boxes[rows],
    )
    if (step := float(raw.step_seconds.median())) > MAX_STEP_SECONDS:
        raise InputError(
            f"{document.path}: its frames are {step:g} s apart, so the time's unit is in doubt. Set --time-unit."
        )
    symmetric = document.symmetric and not given.asymmetric
    if symmetric and document.dims is None and given.dims is None:
        symmetric = flips.shows_flips(replace(raw, measured=torch.from_numpy(document.seen[rows])))
    own = Findings()
    tracks, sound = clean(raw, own, symmetric)
    if own.faults and not (skip_faulty and len(tracks)):
        _raise_fault(document, raw, rows, own)
    findings.oddities.update(own.oddities)
    findings.oddities.update(
        {"rows that repeat a time": int(repeats.sum()), "faulty tracks, left alone": len(raw) - len(tracks)}
    )

    kept = np.isin(raw.track.numpy(), sound.numpy())
    frame = np.full(len(document), -1)
    frame[order] = np.where(kept, kept.cumsum() - 1, -1)[(~repeats).cumsum() - 1]
    return Grouped(tracks, frame, symmetric)
