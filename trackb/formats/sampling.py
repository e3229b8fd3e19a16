"""One track's boxes at another's times."""

from typing import NamedTuple

import torch
from torch import Tensor

from trackb.geometry.boxes import Boxes

# Over a quarter of a second, a straight line is off by 8 mm for each m/s² of acceleration.
MAX_GAP_SECONDS = 0.25


def nearest(stamps: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """For each wanted time, the place of the nearest of some sorted stamps, and how many seconds away that is."""
    after = torch.searchsorted(stamps, wanted).clamp_max(len(stamps) - 1)
    before = (after - 1).clamp_min(0)
    place = before.where((stamps[before] - wanted).abs() < (stamps[after] - wanted).abs(), after)
    return place, (stamps[place] - wanted).abs().double() / 1e9


class Sampled(NamedTuple):
    """Boxes that are interpolated between the known ones, and held past their ends."""

    boxes: Boxes
    dense: Tensor  # whether each lies between known boxes that are close enough in time to be trusted
    away: Tensor  # seconds to the nearest known box


def sample(stamps: Tensor, boxes: Boxes, wanted: Tensor, symmetric: bool) -> Sampled:
    """`boxes`, which are known at the sorted `stamps`, at the `wanted` times."""
    after = torch.searchsorted(stamps, wanted)
    before, after = (after - 1).clamp_min(0), after.clamp_max(len(stamps) - 1)
    span = (stamps[after] - stamps[before]).double()
    fraction = ((wanted - stamps[before]) / span).where(span > 0, 0)
    closer, farther = before.where(fraction < 0.5, after), after.where(fraction < 0.5, before)
    other = boxes[farther].labelled_like(boxes.R[closer]) if symmetric else boxes[farther]
    between = boxes[closer].blend(other, torch.minimum(fraction, 1 - fraction))
    return Sampled(between, (span > 0) & (span <= MAX_GAP_SECONDS * 1e9), nearest(stamps, wanted)[1])
