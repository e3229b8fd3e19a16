"""Per-frame Arrow columns to flat tensors and back, a whole column at a time."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from trackb.geometry.boxes import PARTS, Boxes
from trackb.tracks.tracks import Tracks

BOX_SHAPES = {"center": (3,), "dims": (3,), "R": (3, 3)}
FLOOR_COLUMNS = ("floor_center", "floor_angle")  # the least RMS error, in metres and radians, that any method can have
EXTRINSICS = "extrinsics_cam_to_world"


def box_columns(source: str) -> list[str]:
    """The three columns of the noisy, kalman, gt or smoothed box."""
    return [f"{source}_{part}" for part in PARTS]


def _storage(array: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Array2D and Array3D columns as the nested lists that they wrap."""
    if not isinstance(array.type, pa.ExtensionType):
        return array
    return pa.chunked_array([chunk.storage for chunk in array.chunks], array.type.storage_type)


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def depth(column: pa.ChunkedArray) -> int:
    """How many levels of lists lie around the column's numbers; 0 if it holds no numbers."""
    kind, levels = _storage(column).type, 0
    while _is_list(kind):
        kind, levels = kind.value_type, levels + 1
    return levels if pa.types.is_primitive(kind) else 0


def list_lengths(column: pa.ChunkedArray) -> np.ndarray:
    """The length of each list; -1 for a null."""
    return pc.list_value_length(_storage(column)).fill_null(-1).to_numpy().astype(np.int64)


def flatten(column: pa.ChunkedArray, shape: Sequence[int], nullable: bool) -> tuple[np.ndarray, np.ndarray]:
    """A column's values [F, *shape], and the rows in which a frame is null or has another shape.

    The values mean nothing if there is such a row: flattening drops null lists, which shifts all later frames.
    Null numbers become NaN if `nullable`.
    """
    levels, values = [column], pc.list_flatten(_storage(column))
    broken = [np.empty(0, np.int64)]

    def rows_of(positions: np.ndarray) -> np.ndarray:
        for level in reversed(levels):
            positions = np.searchsorted(list_lengths(level).clip(0).cumsum(), positions, "right")
        return positions

    for width in shape:
        extremes = pc.min_max(pc.list_value_length(values)).as_py()
        if values.null_count or extremes != {"min": width, "max": width}:
            broken.append(rows_of(np.flatnonzero(list_lengths(values) != width)))
        levels.append(values)
        values = pc.list_flatten(values)
    if values.null_count and not nullable:
        broken.append(rows_of(np.flatnonzero(values.is_null().to_numpy())))
    rows = np.unique(np.concatenate(broken))
    return (np.empty(0) if len(rows) else np.array(values.to_numpy()).reshape(-1, *shape)), rows


def nest(values: Tensor, lengths: Tensor) -> pa.Array:
    """The column of nested lists whose rows are `lengths` [N] frames of `values` [F, ...]."""
    array = pa.array(values.numpy().ravel())
    for width in reversed(values.shape[1:]):
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, width, dtype=np.int32), array)
    return pa.ListArray.from_arrays(np.r_[0, lengths.cumsum(0).numpy()].astype(np.int32), array)


def nest_boxes(source: str, boxes: Boxes, lengths: Tensor) -> dict[str, pa.Array]:
    """The three columns for `boxes` [F]."""
    return {f"{source}_{part}": nest(getattr(boxes, part), lengths) for part in PARTS}


def tracks_to_table(tracks: Tracks, symmetric: bool = True) -> pa.Table:
    """Rows in the corpus schema. Ground truth is NaN where it is not valid."""
    columns = {
        "video_id": pa.array(tracks.video_id, pa.string()),
        "object_id": pa.array(tracks.object_id, pa.string()),
        "category": pa.array(tracks.category, pa.string()),
        "caption": pa.array(tracks.category, pa.string()),
        "num_frames": pa.array(tracks.lengths.numpy()),
        "num_keyframes": pa.array(tracks.sum(tracks.measured.long()).numpy()),
    }
    if not symmetric:
        columns["symmetric"] = pa.array([False] * len(tracks))
    per_frame = {
        "step1_index": tracks.frame_index,
        "timestamps_ns": tracks.timestamps_ns,
        "measured_mask": tracks.measured,
        "kalman_valid": tracks.kalman_valid,
        EXTRINSICS: tracks.extrinsics,
        **tracks.extras,
    }
    columns |= {name: nest(values, tracks.lengths) for name, values in per_frame.items() if values is not None}
    gt = tracks.gt
    if gt is not None and tracks.gt_valid is not None:
        gt = gt.only(tracks.gt_valid)
    for source, boxes in (("noisy", tracks.noisy), ("kalman", tracks.kalman), ("gt", gt)):
        if boxes is not None:
            columns |= nest_boxes(source, boxes, tracks.lengths)
    return pa.table(columns)
