"""Corpora as memory-mapped Arrow tables, opened and written through `datasets`."""

import uuid
from collections.abc import Collection, Iterable
from itertools import chain

import datasets
import pyarrow as pa

from trackb.corpus.locations import KINDS, Location
from trackb.corpus.splits import SPLIT_FILE, split_json
from trackb.errors import InputError
from trackb.outputs import Output


def open_splits(location: Location) -> dict[str, pa.Table]:
    """Each split's table. A corpus without splits has one, called train."""
    datasets.disable_progress_bars()
    try:
        if location.parquet is None:
            loaded = datasets.load_from_disk(str(location.folder))
            splits = dict(loaded) if isinstance(loaded, datasets.DatasetDict) else {"train": loaded}
        else:
            splits = {name: datasets.Dataset.from_parquet([*map(str, x)]) for name, x in location.parquet.items()}
    except (OSError, ValueError, KeyError, IndexError, datasets.exceptions.DatasetsError) as error:
        raise InputError(f"Cannot read {location.path} ({error.__cause__ or error}). Name {KINDS}.") from error
    return {name: split.with_format("arrow")[:] for name, split in splits.items()}


def write_corpus(
    tables: Iterable[pa.Table], out: Output, validation: Collection[str] = (), test: Collection[str] = ()
) -> None:
    """Stream tables of one schema into a `datasets` folder, which appears whole or not at all."""
    datasets.disable_progress_bars()
    with out.staged() as draft:
        remaining = iter(tables)
        first, spool = next(remaining), draft.with_name(f"{draft.name}.arrow")
        with pa.ipc.new_stream(spool, first.schema) as writer:
            for table in chain([first], remaining):
                writer.write_table(table.cast(first.schema))
        mapped = datasets.table.MemoryMappedTable.from_file(str(spool))
        datasets.Dataset(mapped, fingerprint=uuid.uuid4().hex[:16]).save_to_disk(str(draft))
        if validation or test:
            (draft / SPLIT_FILE).write_text(split_json(validation, test))
