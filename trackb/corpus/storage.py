"""Where corpora are kept: `datasets` folders, Parquet and the Hub, opened as memory-mapped Arrow tables."""

import json
import re
import uuid
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import datasets
import pyarrow as pa

from trackb.errors import InputError
from trackb.outputs import Output

SPLIT_FILE = "val_video_ids.json"
_KINDS = "a saved Dataset or DatasetDict, a Parquet file or folder, or a Hub id"


def locate(source: str | Path) -> Path:
    """The corpus on disk, downloaded first if `source` is a Hub id."""
    path = Path(source).expanduser()
    if path.exists():
        return path
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(source)) or path.parent.exists() or path.suffix == ".parquet":
        raise InputError(f"{source} does not exist. Name {_KINDS}.")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(str(source), repo_type="dataset"))
    except Exception as error:  # the client's errors share no narrower base
        reason = str(error).splitlines()[0]
        raise InputError(
            f"{source} is not on disk, and the Hub did not give it ({reason}). "
            "Check the name; a private corpus needs `hf auth login`."
        ) from error


def _split_of(file: Path) -> str:
    """The split in a Hub-style name such as data/validation-00000-of-00001.parquet or test/0.parquet."""
    found = re.search(r"(?:^|[/_.-])(train|validation|valid|val|dev|test)[/_.-]", file.as_posix())
    return found[1] if found else "train"


def open_splits(path: Path) -> dict[str, pa.Table]:
    """Each split's table. A corpus without splits has one, called train."""
    datasets.disable_progress_bars()
    try:
        if (path / "state.json").exists() or (path / "dataset_dict.json").exists():
            loaded = datasets.load_from_disk(str(path))
            splits = dict(loaded) if isinstance(loaded, datasets.DatasetDict) else {"train": loaded}
        else:
            files: dict[str, list[str]] = {}
            for file in sorted(path.rglob("*.parquet")) if path.is_dir() else [path]:
                files.setdefault(_split_of(file.relative_to(path)), []).append(str(file))
            if not files:
                raise InputError(f"{path} holds no corpus. Name {_KINDS}.")
            splits = {name: datasets.Dataset.from_parquet(paths) for name, paths in files.items()}
    except InputError:
        raise
    except (OSError, ValueError, KeyError, IndexError, datasets.exceptions.DatasetsError) as error:
        raise InputError(f"Cannot read {path} ({error.__cause__ or error}). Name {_KINDS}.") from error
    return {name: split.with_format("arrow")[:] for name, split in splits.items()}


def read_video_ids(file: Path) -> list[str]:
    """The ids in a val_video_ids.json."""
    try:
        ids = json.loads(file.read_bytes())
        ids = ids["val_video_ids"] if isinstance(ids, dict) else ids
        if not isinstance(ids, list):
            raise ValueError("not a list")
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f'Cannot read {file} ({error}). It must hold {{"val_video_ids": ["id", ...]}}.') from error
    return [str(name) for name in ids]


def split_json(video_ids: Iterable[str]) -> str:
    """The content of a val_video_ids.json."""
    return json.dumps({"val_video_ids": sorted(video_ids)})


def write_corpus(tables: Iterable[pa.Table], out: Output, val_video_ids: Iterable[str] | None = None) -> None:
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
        if val_video_ids is not None:
            (draft / SPLIT_FILE).write_text(split_json(val_video_ids))
