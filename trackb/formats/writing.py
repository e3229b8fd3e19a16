"""Write a document's new boxes: in its own format, or as the table that the output's suffix asks for."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from trackb.errors import InputError
from trackb.formats.conventions import Conventions
from trackb.formats.document import Document
from trackb.formats.grids.columnar import CONTAINERS, Columnar, write_arrow
from trackb.formats.grids.grid import Table
from trackb.formats.grouping import boxes_of
from trackb.formats.opening import OTHER_SUFFIXES, TEXT_SUFFIXES
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import matrix_to_quaternion


def _own_table(document: Document) -> Table | None:
    """The document's grid, if columns can be added to it."""
    return document.grid if isinstance(document.grid, Table) and document.plain_table else None


def container_for(document: Document, out: Path, more_columns: bool) -> str:
    """What `out` will be. Raises if its suffix says something that cannot be written."""
    own, suffix = document.grid.container, out.suffix.lower()
    if suffix == document.path.suffix.lower():
        container = own
    elif suffix in CONTAINERS:
        container = CONTAINERS[suffix]
    elif suffix in (".csv", ".tsv") or (suffix in TEXT_SUFFIXES and own == "text"):
        container = "text"
    elif suffix in (*TEXT_SUFFIXES, ".json", *OTHER_SUFFIXES):
        kind = "a folder" if own == "folder" else document.path.suffix or own
        raise InputError(
            f"{document.path} cannot be written as {suffix}. Name {kind}, .csv, .parquet or .feather for --out."
        )
    else:
        container = own
    if more_columns and container == own and _own_table(document) is None:
        raise InputError(
            f"{document.path} is read as {document.format}, which has no room for more columns. Drop "
            "--with-uncertainty, or name a .parquet file for --out."
        )
    return container


def _plain_table(document: Document, boxes: Boxes) -> Table:
    """The boxes alone, under the usual names."""
    columns: dict[str, object] = {"timestamp_ns": document.timestamps_ns}
    names = {
        "video_id": document.videos,
        "object_id": [x.object or "0" for x in document.names],
        "category": [x.category for x in document.names],
    }
    columns |= {name: pa.array(labels).take(document.named) for name, labels in names.items() if any(labels)}
    columns |= zip(("x_m", "y_m", "z_m"), boxes.center.numpy().T)
    if document.dims is not None:
        columns |= zip(("dx_m", "dy_m", "dz_m"), boxes.dims.numpy().T)
    columns |= zip(("qw", "qx", "qy", "qz"), matrix_to_quaternion(boxes.R).numpy().T)
    return Columnar(document.path, pa.table(columns), "parquet")


def write(document: Document, boxes: Boxes, more: Mapping[str, np.ndarray], path: Path, container: str) -> None:
    """Write `boxes` [n] and `more` columns [n]. A row whose box is NaN stays as it was."""
    table = _own_table(document)
    if table is None and container != document.grid.container:
        table = _plain_table(document, boxes.where(boxes.center.isfinite().all(-1), boxes_of(document, Conventions())))
    else:
        document.put(boxes)
    for name, values in more.items():
        assert table is not None
        if name in table.header:  # from an earlier run
            table.put([table.header.index(name)], values[:, None])
        else:
            table.append(name, values)
    if table is None or container == document.grid.container:
        document.grid.write(path)
    else:
        write_arrow(table.to_arrow(), path, container)
