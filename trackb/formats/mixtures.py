"""Refuse rows that would be taken for one object and are plainly of several."""

import numpy as np

from trackb.errors import InputError
from trackb.formats.document import Document, Name
from trackb.formats.grids.grid import Table
from trackb.tracks.tracks import track_name

MAX_REPEATS = 0.2  # of a track's rows; a logger now and then stamps two poses alike
REPEAT_STEPS = 10  # usual steps, within which two rows of one time are the same object
SAMPLE_ROWS = 5000
MAX_OBJECTS = 8  # that are looked for taking turns
ZIGZAG = 2.5  # how many times further from the next row than from the object's own next row
_ONE_OBJECT = "If it is one object, pass --columns id= (with no name)."


def _steps(center: np.ndarray, lag: int = 1) -> np.ndarray:
    return np.linalg.norm(center[lag:] - center[:-lag], axis=-1)


def _overlap(dims: np.ndarray) -> float:
    """Boxes of these sizes [n, 3] that are nearer than this overlap, and are taken for one object."""
    return float(np.median(np.nan_to_num(dims).min(-1))) / 2


def refuse_repeats(document: Document, rows: np.ndarray, repeats: np.ndarray, dims: np.ndarray, name: Name) -> None:
    """`rows` are one track's, in order of time, and `repeats` says which have the time of the row before."""
    steps = _steps(np.where(document.seen[rows, None], document.center[rows], np.nan))
    usual = steps[~repeats[1:] & (steps > 0)]
    far = repeats[1:] & (steps > max(REPEAT_STEPS * np.median(usual) if len(usual) else 0, _overlap(dims[rows])))
    if far.any() or repeats.sum() > max(MAX_REPEATS * len(rows), 1):
        at = np.argmax(far if far.any() else repeats[1:])
        first, second = (document.place(row).removeprefix(f"{document.path}, ") for row in rows[at : at + 2])
        others = f" It also has {', '.join(document.unused)}." if document.unused else ""
        seconds = document.timestamps_ns[rows[at]] / 1e9
        raise InputError(
            f"{document.path}: {track_name(*name[:2])} has a repeated timestamp, {seconds:.6f} s, in {first} and "
            f"{second} (repeats: {repeats.sum():,}). If they are different objects or videos, name the column that "
            f"tells them apart with --columns id=NAME or video=NAME.{others} If not, keep one of them, or give times "
            "more digits."
        )


def _tells_apart(center: np.ndarray, seconds: np.ndarray, codes: np.ndarray) -> bool:
    """Whether the boxes jump where a column changes, and move steadily within each of its values."""
    counts = np.bincount(codes)
    if counts.max() > 0.8 * len(codes) or np.count_nonzero(counts) > len(codes) / 4:
        return False
    changes, order = np.diff(codes) != 0, np.argsort(codes, kind="stable")
    jumps, own, within = _steps(center)[changes], _steps(center[order]), np.diff(codes[order]) == 0
    roughest = max(np.median(own[within & (codes[order][1:] == code)]) for code in np.flatnonzero(counts > 2))
    speed = np.median(jumps / np.diff(seconds)[changes]) / np.median((own / np.diff(seconds[order]))[within]).clip(
        1e-12
    )
    factor = ZIGZAG if changes.sum() > 5 else 4 * ZIGZAG  # one large step may be chance
    return bool(np.median(jumps) > factor * roughest and speed > factor)


def refuse_mixture(document: Document, rows: np.ndarray, dims: np.ndarray) -> None:
    """`rows` have no object id, and are in order of time."""
    rows = rows[document.seen[rows]][:SAMPLE_ROWS]
    if len(rows) < 8:
        return
    center, grid = document.center[rows], document.grid
    seconds = (document.timestamps_ns[rows] - document.timestamps_ns[rows[0]]) / 1e9
    for column, name in enumerate(grid.header if isinstance(grid, Table) else []):
        if name in document.unused and _tells_apart(center, seconds, _codes(document, column)[rows]):
            raise InputError(
                f"{document.path}: its boxes jump where column {name} changes, as if they were several objects. If "
                f"they are, pass --columns id={name}. {_ONE_OBJECT}"
            )
    step = np.median(_steps(center))
    for lag in range(2, min(MAX_OBJECTS, len(rows) // 4) + 1):
        if step > _overlap(dims[rows]) and step > ZIGZAG * np.median(_steps(center, lag)):
            raise InputError(
                f"{document.path}: its rows look like {lag} objects in turn, {step:.3g} m apart. Tell them apart with "
                f"an object_id column, or name one with --columns id=NAME. {_ONE_OBJECT}"
            )


def _codes(document: Document, column: int) -> np.ndarray:
    try:
        return document.grid.labels(column)[0]
    except InputError:  # lists or structs, which name nothing
        return np.zeros(len(document), int)
