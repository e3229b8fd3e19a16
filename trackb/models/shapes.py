"""What a category says of an object's dims. An estimator errs alike on like objects: it thickens a door, say."""

from typing import Annotated, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from trackb.geometry import labellings
from trackb.geometry.columnwise import COLUMNS, to_columns
from trackb.models.groups import channels, split, width

DIMS_GAIN = 0.5  # sets how fast the optimiser moves the corrections
FIRST_SHARPNESS, SHARPNESS_GAIN = 3.0, 10.0  # logits for each squared log unit


@channels
class Usual(NamedTuple):
    """A category's mean true log dims."""

    by_axis: Annotated[Tensor, 3]  # as the ground truth names them
    by_rank: Annotated[Tensor, 3]  # from the shortest side to the longest


@channels
class Corrections(NamedTuple):
    """Learned for each category."""

    stretch: Annotated[Tensor, 3]  # along each aligned axis
    rank_stretch: Annotated[Tensor, 3]  # of the shortest, middle and longest side
    rank_pull: Annotated[Tensor, 3]  # the share of the way to the usual length of that side
    sharpness: Annotated[Tensor, 1]  # how far the usual dims decide the axis order


class CategoryShapes(nn.Module):
    """A few numbers for each category, which even a handful of videos cannot overfit. Cells are columns."""

    usual: Tensor

    def __init__(self, categories: int) -> None:
        super().__init__()
        self.corrections = nn.Parameter(torch.zeros(categories, width(Corrections)))
        self.register_buffer("usual", torch.zeros(categories, width(Usual)))

    def forward(self, log_dims: Tensor, category: Tensor) -> tuple[Tensor, Tensor]:
        """From each track's mean log dims [3, N], what to add to them, and to the logits [6, N] of its axis order."""
        learned = split(Corrections, to_columns(embedding(category, self.corrections)))
        usual = split(Usual, to_columns(embedding(category, self.usual)))
        rank = (log_dims[None] < log_dims[:, None]).long().sum(1)
        stretch, pull, length = (x.gather(0, rank) for x in (learned.rank_stretch, learned.rank_pull, usual.by_rank))
        change = DIMS_GAIN * (learned.stretch + stretch) + pull * (length - log_dims)

        ordered = labellings.in_each_order(log_dims + change.detach(), COLUMNS)
        sharpness = FIRST_SHARPNESS + SHARPNESS_GAIN * learned.sharpness
        return change, -sharpness * (ordered - usual.by_axis).square().sum(1)


def usual_dims(dims: Tensor) -> Tensor:
    """[..., width(Usual)] what one true box adds to its category's mean."""
    return torch.cat(Usual(dims.log(), dims.log().sort(-1).values), -1)
