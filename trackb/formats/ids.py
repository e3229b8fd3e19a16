"""Ids that are plainly the same though spelt differently, such as 3, 03 and 3.0, or W and w."""

from collections import defaultdict
from collections.abc import Iterable

from trackb.corpus.splits import loosely


def _gist(name: str) -> tuple[bool, str]:
    return name.startswith("-"), loosely(name)  # trackers write -1 for no id, which is not object 1


class Ids:
    """One side's ids, in which the other side's are looked up."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._exact, self._alike = set(ids), defaultdict(list)
        for name in self._exact:
            self._alike[_gist(name)].append(name)

    def find(self, name: str) -> str | None:
        """The id itself, or else the only one that is spelt like it."""
        alike = [name] if name in self._exact else self._alike.get(_gist(name), [])
        return alike[0] if len(alike) == 1 else None
