"""Find a table's columns by any of their usual names. docs/files.md lists them."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from trackb.errors import InputError
from trackb.formats.conventions import UNITS

Group = Sequence[str]  # the names of columns that go together


def _stems(stems: str, parts: Sequence[str] = "xyz") -> list[Group]:
    return [[f"{stem}{part}" for part in parts] for stem in stems.split()]


def _singles(names: str) -> list[Group]:
    return [[name] for name in names.split()]


CENTERS = [
    list("xyz"),
    *_stems("center centre c t pos position p translation trans location loc tvec pose"),
    *([f"{axis}{stem}" for axis in "xyz"] for stem in ("center", "centre", "c", "pos", "position")),
    *_stems("tvec", "012"),
    *_stems("tvec", "123"),
]
SIZES = [
    *_stems("dims dim size extent extents dimension dimensions scale d s"),
    *([f"{axis}{stem}" for axis in "xyz"] for stem in ("size", "dim", "extent")),
]
SIDES = [[stem + side for side in ("length", "width", "height")] for stem in ("", "box", "size", "dim", "dimensions")]
SIDES += [list("lwh")]
FRONTAL_SIDES = [["width", "height", "depth"], list("whd")]
MATRICES = [[f"{stem}{i + first}{j + first}" for i in range(3) for j in range(3)] for stem in "rm" for first in (0, 1)]
QUATERNIONS = _stems("q quat quaternion orientation ori rotation rot r", "wxyz")
NUMBERED_QUATERNIONS = [*_stems("q quat", "0123"), *_stems("q quat", "1234")]
ROTATION_VECTORS = [*_stems("rvec rotvec axisangle"), *_stems("rvec", "012"), *_stems("rvec", "123")]
THREE_ANGLES = _stems("r rot rotation euler angle orientation")
ROLLS, PITCHES = _singles("roll eulerroll rollangle"), _singles("pitch eulerpitch pitchangle")
YAWS = _singles("yaw heading ry rotationy roty euleryaw yawangle headingangle")
ROTATIONS = [*MATRICES, *QUATERNIONS, *NUMBERED_QUATERNIONS, *ROTATION_VECTORS, *THREE_ANGLES, *YAWS]
TIMES = _singles("timestamp timestamps time t stamp headerstamp seconds datetime")
SPLIT_TIMES = [
    [stem + whole, stem + part]
    for stem in ("", "stamp")
    for whole, part in (("sec", "nanosec"), ("sec", "nsec"), ("secs", "nsecs"))
]
FRAMES = _singles("frame frameid frameindex frameidx framenumber framenum frameno imid imageid filename")
OBJECTS = _singles(
    "objectid trackid trackingid trackerid trackuuid object track objid instanceid instancetoken instance markerid "
    "tagid targetid agentid bodyid id"
)
VIDEOS = _singles("videoid video sequence sequenceid seq scene sceneid logid")
CATEGORIES = _singles("category class label type classname objtype objecttype trackingname classid categoryid")
MEASURED = _singles("measured measuredmask keyframe")


@lru_cache(maxsize=4096)
def parse_name(cell: str) -> tuple[str, str | None]:
    """`Center X (mm)` and `center_x_mm` are both ("centerx", "mm"). `pose.position.x` is its last two parts."""
    cell = ".".join(re.split(r"(?<=\w)[./](?=\w)", cell)[-2:])
    cell = re.sub(r"[(\[]in[)\]]", " inch", re.sub("(?<=[a-z])(?=[A-Z])", " ", cell).lower())
    words = re.findall(r"[^\W_]+|°", cell)
    if len(words) > 1 and words[-1] in UNITS and not re.fullmatch(r"stamp\W+n?(ano)?secs?", cell):
        return "".join(words[:-1]), UNITS[words[-1]]
    return "".join(words), "s" if words == ["seconds"] else None


def find_column(cells: Sequence[str], wanted: str) -> int | None:
    """The column that `--columns` means: by its name, by its name loosely, or by its number from 1."""
    if wanted in cells:
        return cells.index(wanted)
    if len(alike := [at for at, cell in enumerate(cells) if parse_name(cell)[0] == parse_name(wanted)[0]]) == 1:
        return alike[0]
    return int(wanted) - 1 if wanted.isdecimal() and 0 < int(wanted) <= len(cells) else None


class Header:
    """The names of a table's columns, once `renames` has given some of them usual names. Each is found only once."""

    def __init__(self, cells: Sequence[str], renames: Mapping[str, str], source: object = "") -> None:
        self.cells, self._source = cells, source
        self.names, self.units = (list(part) for part in zip(*map(parse_name, cells)))
        self.renamed: dict[int, str] = {}
        self.taken: set[int] = set()
        self._dropped = {parse_name(role)[0] for role, wanted in renames.items() if not wanted}
        self._absent = [wanted for wanted in renames.values() if wanted and find_column(cells, wanted) is None]
        for role, wanted in renames.items():
            if wanted and (column := find_column(cells, wanted)) is not None:
                name, unit = parse_name(role)
                self.names = ["" if old == name else old for old in self.names]
                self.names[column], self.units[column], self.renamed[column] = name, unit or self.units[column], role

    def error(self, problem: str) -> InputError:
        """An error in this table."""
        absent = f" It has no column {self._absent[0]!r}, which --columns names." if self._absent else ""
        return InputError(f"{self._source}: {problem}{absent}")

    def has(self, groups: Sequence[Group]) -> bool:
        """Whether the columns of some group are there."""
        return any(map(set(self.names).issuperset, groups))

    def take(self, groups: Sequence[Group]) -> list[int] | None:
        """The columns of the first group that is there. The last that `renames` mentions goes first."""
        if any(name in self._dropped for group in groups for name in group):
            return None
        free = [name if column not in self.taken else "" for column, name in enumerate(self.names)]
        rank = {self.names[column]: place for place, column in enumerate(self.renamed, 1)}
        for group in sorted(filter(set(free).issuperset, groups), key=lambda x: -max(rank.get(name, 0) for name in x)):
            if groups is not TIMES and (twice := [name for name in group if free.count(name) > 1]):
                raise self.error(
                    f"more than one column is called {twice[0]}. Rename those that are not the box's, or choose by "
                    f"number, as in --columns {twice[0]}={free.index(twice[0]) + 1}."
                )
            columns = [free.index(name) for name in group]
            self.taken.update(columns)
            return columns
        return None

    def take_one(self, groups: Sequence[Group]) -> int | None:
        """As `take`, for a single column."""
        return columns[0] if (columns := self.take(groups)) else None
