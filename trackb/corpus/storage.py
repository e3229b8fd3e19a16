"""Corpora as memory-mapped Arrow tables. `datasets` is slow to import, so a saved corpus is read without it."""

import json
import uuid
from collections.abc import Collection, Iterable
from itertools import chain
from pathlib import Path

import pyarrow as pa

from trackb.corpus.locations import KINDS, Location, Parts
from trackb.corpus.splits import SPLIT_FILE, split_json
from trackb.errors import InputError
from trackb.outputs import Output


def _open_streams(files: list[Path]) -> pa.Table:
    return pa.concat_tables(pa.ipc.open_stream(pa.memory_map(str(file))).read_all() for file in files)


def _open_parquet(files: list[Path]) -> pa.Table:
    """Parquet cannot be mapped, so it goes through the cache of `datasets`."""
    import datasets

    datasets.disable_progress_bars()
    try:
        return datasets.Dataset.from_parquet([*map(str, files)]).with_format("arrow")[:]
    except datasets.exceptions.DatasetsError as error:
        raise ValueError(error.__cause__ or error) from error


def _saved_parts(folder: Path) -> Parts:
    """The Arrow streams of each split, as `save_to_disk` lists them."""
    splits, index = {"train": folder}, folder / "dataset_dict.json"
    if index.exists():
        splits = {name: folder / name for name in json.loads(index.read_bytes())["splits"]}
    states = {name: json.loads((place / "state.json").read_bytes()) for name, place in splits.items()}
    return {name: [splits[name] / x["filename"] for x in state["_data_files"]] for name, state in states.items()}


def open_splits(location: Location) -> tuple[dict[str, pa.Table], list[Path]]:
    """Each split's table, and the files that they are from. A corpus without splits has one, called train."""
    try:
        parts = location.parquet or _saved_parts(location.folder)
        read = _open_parquet if location.parquet else _open_streams
        return {name: read(files) if files else pa.table({}) for name, files in parts.items()}, [
            *chain(*parts.values())
        ]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"Cannot read {location.path} ({error}). Name {KINDS}.") from error


def write_corpus(
    tables: Iterable[pa.Table], out: Output, validation: Collection[str] = (), test: Collection[str] = ()
) -> None:
    """Stream tables of one schema into a `datasets` folder, which appears whole or not at all."""
    import datasets

    datasets.disable_progress_bars()
    with out.staged() as draft:
        remaining = iter(tables)
        first = next(remaining)
        # `datasets` lays out a folder with no rows, and they then stream into its one file, so nothing is copied.
        datasets.Dataset(first.schema.empty_table(), fingerprint=uuid.uuid4().hex[:16]).save_to_disk(
            str(draft), num_shards=1
        )
        (file,) = _saved_parts(draft)["train"]
        schema = pa.ipc.open_stream(file.read_bytes()).schema
        with pa.ipc.new_stream(file, schema) as writer:
            for table in chain([first], remaining):
                writer.write_table(table.cast(schema))
                out.appended(file)
        if validation or test:
            (draft / SPLIT_FILE).write_text(split_json(validation, test))
