"""Parquet and Feather files, whose columns have types of their own."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from trackb.errors import InputError
from trackb.formats.grids.grid import NoRows, Table

CONTAINERS = {".parquet": "parquet", ".pq": "parquet", ".feather": "feather", ".arrow": "feather"}


def write_arrow(table: pa.Table, path: Path, container: str) -> None:
    """Write a table as "parquet", "feather" or "text"."""
    from pyarrow import csv, feather, parquet

    if container != "text":
        return (parquet.write_table if container == "parquet" else feather.write_feather)(table, path)
    for nested in (field.name for field in table.schema if pa.types.is_nested(field.type)):
        raise InputError(f"Column {nested} holds lists or structs, which CSV cannot. Name a .parquet file for --out.")
    csv.write_csv(table, path, csv.WriteOptions(delimiter="\t" if path.suffix.lower() == ".tsv" else ","))


class Columnar(Table):
    """An Arrow table, and the file that it came from."""

    def __init__(self, path: Path, table: pa.Table, container: str) -> None:
        self.path, self.table, self.container, self.header = path, table, container, table.column_names
        if not len(table):
            raise NoRows(path)

    @staticmethod
    def read(path: Path) -> "Columnar":
        """Open a file by its suffix."""
        from pyarrow import feather, parquet

        container = CONTAINERS[path.suffix.lower()]
        try:
            table = parquet.ParquetFile(path).read() if container == "parquet" else feather.read_table(path)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot read {path} ({error}). Check the name, or write it again.") from error
        return Columnar(path, table, container)

    def __len__(self) -> int:
        return len(self.table)

    def place(self, row: int) -> str:
        return f"{self.path}, row {row + 1}"

    def name(self, column: int) -> str:
        return self.header[column]

    def unused(self, used: Sequence[int]) -> list[str]:
        return [name for column, name in enumerate(self.header) if column not in used]

    def _cast(self, column: int, kind: pa.DataType) -> pa.Array:
        try:
            return self.table[column].cast(kind, safe=False).combine_chunks()
        except pa.ArrowException:
            raise InputError(
                f"{self.path}: column {self.name(column)} holds {self.table[column].type}. Store one value a row, and "
                "a number where one is needed."
            ) from None

    def text(self, column: int) -> pa.Array:
        return self._cast(column, pa.large_string()).fill_null("")

    def labels(self, column: int) -> tuple[np.ndarray, list[str]]:
        encoded = self.text(column).dictionary_encode()
        return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        return np.stack([self._cast(column, pa.float64()).to_numpy(zero_copy_only=False) for column in columns], -1)

    def nanoseconds(self, column: int, per_unit: int) -> np.ndarray:
        rough = self.numbers([column])[:, 0]
        for row in np.flatnonzero(~(np.abs(rough) * per_unit < 2**63))[:1]:
            raise InputError(f"{self.place(row)}: column {self.name(column)} is null or too large. Check its unit.")
        if pa.types.is_integer(self.table[column].type):
            return self.table[column].to_numpy().astype(np.int64) * per_unit
        fraction, whole = np.modf(rough)
        return whole.astype(np.int64) * per_unit + np.round(fraction * per_unit).astype(np.int64)

    def put(self, columns: Sequence[int], values: np.ndarray) -> None:
        for column, numbers in zip(columns, np.where(np.isnan(values), self.numbers(columns), values).T):
            old = self.table.field(column)
            kind = old.type if pa.types.is_floating(old.type) else pa.float64()
            self.table = self.table.set_column(column, old.with_type(kind), pa.array(numbers).cast(kind))

    def append(self, name: str, values: np.ndarray) -> None:
        self.table = self.table.append_column(name, pa.array(values))

    def to_arrow(self) -> pa.Table:
        return self.table

    def write(self, path: Path) -> None:
        write_arrow(self.table, path, self.container)
