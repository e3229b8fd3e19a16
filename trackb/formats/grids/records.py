"""JSON files in which each box is an object. A column is the keys that lead to a value, such as ("size", 0)."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from trackb.errors import InputError
from trackb.formats.grids.grid import Grid, read_bytes

Keys = tuple[str | int, ...]


def vector(key: str, places: int | Sequence[int]) -> list[Keys]:
    """The columns of a list: its first so many, or those at these places."""
    return [(key, place) for place in (range(places) if isinstance(places, int) else places)]


class Json:
    """A parsed file, which remembers how it was indented."""

    def __init__(self, path: Path) -> None:
        self.path, data = path, read_bytes(path)
        indented = re.match(rb"[^\n]{0,8}\n([ \t]*)\S", data)
        self._indent = indented[1].decode() if indented else None
        try:
            self.content: Any = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON ({error}). Mend it, or write it again.") from error

    def first_record(self) -> dict[str, Any]:
        """The first entry, if the file is a list of objects; otherwise an empty one."""
        first = self.content[0] if isinstance(self.content, list) and self.content else None
        return first if isinstance(first, dict) else {}

    def write(self, path: Path) -> None:
        """Write `content`."""
        path.write_text(json.dumps(self.content, indent=self._indent))


def _value(record: Any, keys: Keys) -> Any:
    """None where a key is absent or null. A list that is too short is an error."""
    for key in keys:
        if not record:
            return None
        record = record.get(key) if isinstance(key, str) else record[key]
    return record


class Records(Grid):
    """Objects inside one JSON file, or inside each file of a folder. `homes` says where each is, for messages."""

    def __init__(self, path: Path, files: Sequence[Json], records: list[Any], homes: Sequence[str]) -> None:
        self.path, self.files, self.records, self._homes = path, files, records, homes
        self.container = "folder" if path.is_dir() else "json"
        for row in (row for row, record in enumerate(records) if not isinstance(record, dict)):
            raise InputError(f"{self.place(row)}: an entry is not an object. Write each box as {{...}}.")

    @staticmethod
    def of_list(file: Json) -> "Records":
        """A file that is one list."""
        return Records(file.path, [file], file.content, [f"entry {number + 1}" for number in range(len(file.content))])

    @property
    def sources(self) -> list[Path]:
        return [file.path for file in self.files]

    def place(self, row: int) -> str:
        return f"{self.path}, {self._homes[row]}"

    def name(self, column: Keys) -> str:
        return ".".join(key for key in column if isinstance(key, str))

    def unused(self, used: Sequence[Keys]) -> list[str]:
        taken = {keys[0] for keys in used}
        return [key for record in self.records[:1] for key in record if key not in taken]

    def labels(self, column: Keys) -> tuple[np.ndarray, list[str]]:
        found: dict[str, int] = {}
        values = (_value(record, column) for record in self.records)
        return np.array([found.setdefault("" if x is None else str(x), len(found)) for x in values], int), list(found)

    def numbers(self, columns: Sequence[Keys]) -> np.ndarray:
        values = np.empty((len(self.records), len(columns)))
        for row, record in enumerate(self.records):
            with suppress(ValueError, TypeError, LookupError, AttributeError):
                values[row] = [_value(record, keys) for keys in columns]
                continue
            raise InputError(
                f"{self.place(row)}: {columns[0][0]} does not hold the {len(columns)} numbers that are expected. "
                "Correct it, or write null for a miss."
            )
        return values

    def put(self, columns: Sequence[Keys], values: np.ndarray) -> None:
        for row in np.flatnonzero(~np.isnan(values).any(-1)):
            for (*parents, last), value in zip(columns, values[row].tolist()):
                holder = self.records[row]
                for key in parents:
                    if not holder.get(key):  # a miss
                        holder[key] = [None] * len(columns) if key == parents[-1] and isinstance(last, int) else {}
                    holder = holder[key]
                holder[last] = value

    def write(self, path: Path) -> None:
        if self.container == "folder":
            path.mkdir()
        for file in self.files:
            file.write(path / file.path.name if self.container == "folder" else path)
