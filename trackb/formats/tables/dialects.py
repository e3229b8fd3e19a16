"""Tools whose files are ordinary tables, once their columns have been given the usual names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Dialect:
    """What is known of a table that has a column matching `mark`."""

    format: str
    mark: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)  # for a usual name, a pattern of the tool's own
    time_unit: str | None = None
    up: str | None = None
    symmetric: bool = True
    own_ids: bool = False

    def renames(self, cells: Sequence[str]) -> dict[str, str]:
        """`columns`, as `--columns` would say it of this header."""
        found = {role: [x for x in cells if re.fullmatch(pattern, x, re.I)] for role, pattern in self.columns.items()}
        return {role: matches[0] for role, matches in found.items() if matches}


DIALECTS = (
    Dialect(
        "EuRoC poses",
        r"p_[a-z]{2}_[a-z]_x\b.*",
        {axis: rf"p_[a-z]{{2}}_[a-z]_{axis}\b.*" for axis in "xyz"}
        | {f"q{part}": rf"q_[a-z]{{2}}_{part}\b.*" for part in "wxyz"},
        time_unit="ns",
        symmetric=False,
    ),
    Dialect(  # %time is when a message arrived; its header's stamp is when the pose held
        "a rostopic table",
        r"field\..*",
        {"timestamp_ns": r"field\.(\w+\.)?header\.stamp", "id": r"field\.(\w+\.)?(child_frame_id|id|fiducial_id)"},
        time_unit="ns",
    ),
    Dialect("an Argoverse 2 table", "track_uuid", up="z", own_ids=True),
)


def dialect_of(cells: Sequence[str]) -> Dialect:
    """The tool that wrote a header."""
    marked = (x for x in DIALECTS if any(re.fullmatch(x.mark, cell, re.I) for cell in cells))
    return next(marked, Dialect("a table"))
