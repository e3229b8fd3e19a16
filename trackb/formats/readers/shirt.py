"""SHIRT's labels, or predictions in the same form, whose keys may end in _pred or nothing instead of _true."""

from dataclasses import replace

from trackb.formats import clocks, layout
from trackb.formats.conventions import Conventions
from trackb.formats.document import Document
from trackb.formats.grids.records import Json, Records, vector
from trackb.formats.turns import Quaternion

FPS = 0.2


def read(file: Json, given: Conventions) -> Document | None:
    """A list of `filename`, a quaternion with w first, and a position."""
    if "filename" not in file.first_record():
        return None
    grid = Records.of_list(file)
    keys = {key for record in grid.records for key in record}
    turn, place = (
        next((stem + end for end in ("_pred", "", "_true") if stem + end in keys), None)
        for stem in ("q_vbs2tango", "r_Vo2To_vbs")
    )
    if turn is None or place is None:
        return None
    clock = clocks.from_names([str(record.get("filename")) for record in grid.records], file.path, given, FPS)
    columns = layout.Layout(vector(place, 3), Quaternion(vector(turn, 4)), also_used=[("filename",)])
    return replace(layout.read("SHIRT poses", grid, columns, clock), symmetric=False, one_object=True)
