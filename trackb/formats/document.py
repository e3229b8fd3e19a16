"""The table of boxes that every format is read into, and written back from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trackb.formats.grids.grid import Grid
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import rotate


class Name(NamedTuple):
    """What a row says of its object. A part that the file lacks is empty."""

    video: str = ""
    object: str = ""
    category: str = ""


@dataclass(frozen=True)
class Document:
    """A file's n boxes, in its own order. Lengths are in metres, and a miss is NaN."""

    format: str
    grid: Grid
    timestamps_ns: np.ndarray  # [n]
    center: np.ndarray  # [n, 3]
    R: Tensor  # [n, 3, 3]
    dims: np.ndarray | None  # [n, 3]; None for poses
    names: list[Name]  # the distinct ones
    named: np.ndarray  # [n] each row's place in `names`
    put: Callable[[Boxes], None]  # replaces the boxes in `grid`, but for those that are NaN
    place: Callable[[int], str]  # where a row is, for a message
    video: str  # for rows that name none
    roles: Mapping[str, str]  # for the user: where each part of a box was found
    unused: Sequence[str]  # and what else the file holds
    fps: float | None = None  # if the file counts frames
    measured: np.ndarray | None = None  # [n]
    untracked: Mapping[str, np.ndarray] = field(default_factory=dict)  # [n] rows that are in no track, by reason
    score: np.ndarray | None = None  # [n], where an object may have rival estimates in one frame
    own_ids: bool = False  # whether ids are a tracker's own, and say nothing of the ground truth's
    symmetric: bool = True  # False where a flip cannot be another name for the same pose
    plain_table: bool = False  # whether the grid has one line of header and a row for each box
    one_object: bool = False  # whether rows with no id are known to be of one object

    def __len__(self) -> int:
        return len(self.center)

    @property
    def path(self) -> Path:
        """The file or folder."""
        return self.grid.path

    @cached_property
    def seen(self) -> np.ndarray:
        """[n] rows that hold a measurement."""
        turn = self.R.flatten(1).abs().sum(-1).numpy()
        seen = np.isfinite(self.center.sum(-1) + turn) & (turn > 0)
        return seen if self.measured is None else seen & self.measured

    @property
    def videos(self) -> list[str]:
        """The video of each of `names`."""
        return [name.video or self.video for name in self.names]

    def with_object(self, name: str) -> "Document":
        """The same, with an id for the rows that have none."""
        return replace(self, names=[x._replace(object=x.object or name) for x in self.names])

    def centered(self, offset: np.ndarray) -> "Document":
        """The boxes whose centers lie at `offset` ([3] or [n, 3]) in the axes of these poses."""
        arm = torch.from_numpy(offset)

        def put(boxes: Boxes) -> None:
            self.put(replace(boxes, center=boxes.center - rotate(boxes.R, arm)))

        return replace(self, center=self.center + rotate(self.R, arm).numpy(), put=put)
