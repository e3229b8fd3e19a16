"""The padded batch that every model reads."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

STRIDE = 4  # tracks start at multiples of this in a row, so a model may pool that many frames into a token


@dataclass(frozen=True)
class Batch:
    """B rows of T frames. Short tracks share a row, so `track` says which frames belong together.

    Padding holds a valid box, has track -1, and is false in every mask.
    """

    noisy: Tensor  # [B, T, 12] box_repr
    measured: Tensor  # [B, T]
    seconds: Tensor  # [B, T] since the track entered the window
    step: Tensor  # [B, T] the track's usual seconds between frames; negative, like `seconds`, if time is reversed
    track: Tensor  # [B, T] below B × T
    scene: Tensor  # [B, T] below B × T; equal for tracks of one video
    # [B, T] below B × T; equal for one video's objects at one frame, and one more at its next. None if each is alone.
    slot: Tensor | None
    kalman: Tensor | None = None  # [B, T, 12]
    kalman_valid: Tensor | None = None  # [B, T]
    gt: Tensor | None = None  # [B, T, 12]
    gt_valid: Tensor | None = None  # [B, T]
    category: Tensor | None = None  # [B, T] a place in the model's vocabulary; 0 is unknown
    order_votes: Tensor | None = None  # [B, T, 6] how often the input had each axis order

    @property
    def mask(self) -> Tensor:
        """[B, T] true except on padding."""
        return self.track >= 0

    @property
    def same_track(self) -> Tensor:
        """[B, T, T] which frames may attend to which. Padding sees padding, so that no row is empty."""
        return self.track[:, :, None] == self.track[:, None, :]

    def tensors(self) -> dict[str, Tensor]:
        """The fields that are present."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def to(self, *args: Any, **kwargs: Any) -> "Batch":
        """On another device, as Lightning asks of a batch."""
        return self.map(lambda field: field.to(*args, **kwargs))

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        """Apply a function to every field."""
        return replace(self, **{name: function(value) for name, value in self.tensors().items()})
