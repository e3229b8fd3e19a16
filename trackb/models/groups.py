"""Named groups of channels, so that nobody counts columns. A new field widens the layer that reads or writes it."""

from typing import Any, TypeVar, get_type_hints

from torch import Tensor

Groups = TypeVar("Groups", bound=tuple[Any, ...])
_WIDTHS: dict[type, list[int]] = {}


def channels(kind: type[Groups]) -> type[Groups]:
    """Marks a NamedTuple whose fields are each `Annotated[Tensor, width]`."""
    _WIDTHS[kind] = [hint.__metadata__[0] for hint in get_type_hints(kind, include_extras=True).values()]
    return kind


def width(*kinds: type) -> int:
    """The number of channels in all the groups of these kinds."""
    return sum(sum(_WIDTHS[kind]) for kind in kinds)


def split(kind: type[Groups], values: Tensor, axis: int = 0) -> Groups:
    """The groups of `values` [width(kind), N], or along another axis."""
    return kind(*values.split_with_sizes(_WIDTHS[kind], axis))
