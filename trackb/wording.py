"""Lists and counts, as messages give them."""

from collections.abc import Mapping, Sequence


def listed(names: Sequence[object], shown: int = 8) -> str:
    """The first few, and how many more there are."""
    return ", ".join(map(str, names[:shown])) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def quoted(ids: Sequence[str]) -> str:
    """The first few, in quotes, which show a stray space."""
    return listed([repr(name) for name in ids], shown=5)


def counted(counts: Mapping[str, int]) -> str:
    """Those that are not zero."""
    return "; ".join(f"{what}: {count:,}" for what, count in counts.items() if count)


def plural(count: int, noun: str) -> str:
    """As in 1 track and 2 tracks."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
