"""What a reader needs of a file: rows and columns of cells, some of whose numbers can be replaced."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from trackb.errors import InputError

MAX_BYTES = 2**30
Column: TypeAlias = Any  # its number in a table, or the keys that lead to it in a JSON record


class NoRows(InputError):
    """A file with nothing in it. In a folder, it is a video in which nothing was found."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} has no rows. Name a file with at least one box.")


def read_bytes(path: Path) -> bytes:
    """A text or JSON file that is within the limit and not blank."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over 1 GiB, the limit for a text file. Split it, or use Parquet.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the name.") from error
    if not data or data.isspace():
        raise NoRows(path)
    return data


class Grid(ABC):
    """A file's cells. Whatever is not `put` is written back as it was."""

    path: Path
    container: str  # "text", "json", "parquet", "feather" or "folder"

    @property
    def sources(self) -> list[Path]:
        """The files that it was read from."""
        return [self.path]

    @abstractmethod
    def place(self, row: int) -> str:
        """Where a row is, for a message."""

    @abstractmethod
    def name(self, column: Column) -> str:
        """What a column is called, for a message."""

    @abstractmethod
    def numbers(self, columns: Sequence[Column]) -> np.ndarray:
        """[rows, columns] float64, with NaN for an empty cell."""

    @abstractmethod
    def put(self, columns: Sequence[Column], values: np.ndarray) -> None:
        """Replace numbers [rows, columns]. A cell stays as it is where its value is NaN."""

    @abstractmethod
    def write(self, path: Path) -> None:
        """Write the file, or the folder, in the form that it came in."""

    def labels(self, column: Column) -> tuple[np.ndarray, list[str]]:
        """A column as text: each row's place in a list of the distinct values, and that list."""
        raise NotImplementedError

    def unused(self, used: Sequence[Column]) -> list[str]:
        """The names of the other columns."""
        return []


class Table(Grid):
    """A grid whose columns are numbered, and may have a header."""

    header: list[str]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def text(self, column: int) -> pa.Array:
        """A column's cells as strings."""

    @abstractmethod
    def nanoseconds(self, column: int, per_unit: int) -> np.ndarray:
        """A column of times as int64. A float cannot hold an epoch's nanoseconds, so none is used on the way."""

    @abstractmethod
    def append(self, name: str, values: np.ndarray) -> None:
        """Add a column of numbers."""

    @abstractmethod
    def to_arrow(self) -> pa.Table:
        """Every column, typed."""

    def refuse_long(self, keys: Sequence[int]) -> None:
        """Raise before the work of reading, if more rows than a track may have agree in these columns."""
