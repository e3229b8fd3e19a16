"""Find the files of the corpus that a path or a Hub id names."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from trackb.authorship import is_run
from trackb.corpus.splits import TRAINING_WORDS, split_word
from trackb.errors import InputError

KINDS = "a saved Dataset or DatasetDict, a Parquet file or folder, or a Hub id"
_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>refs/\w+/\w+|[\w.+-]+))?(?P<inside>(/\w[\w.-]*)*)/?")
_DOWN, _UP = 3, 2  # levels of folders in which a repository's corpus, or a corpus's repository, is sought

Parts = dict[str, list[Path]]  # the files of each split


@dataclass(frozen=True)
class Location:
    """A corpus on disk."""

    path: Path  # what the user named
    folder: Path  # a saved Dataset or DatasetDict, or the folder that holds all the Parquet files
    parquet: Parts | None = None  # None for a saved one

    def split_folders(self) -> tuple[list[Path], list[Path]]:
        """Where the corpus's own split file may lie, and where that of a repository around it may; nearest first."""
        path, folder = _absolute(self.path), _absolute(self.folder)
        top = path if path.is_dir() else path.parent
        own = [x for x in (folder, *folder.parents) if x.is_relative_to(top)]
        around = [x for x in (*top.parents[:_UP], *folder.resolve().parents[:_UP]) if not is_run(x)]
        return own + [x for x in around if x / "data" == path], around


def _absolute(path: Path) -> Path:
    """Unlike `resolve`, it follows no link: the Hub's files are links into a store of blobs."""
    return Path(os.path.abspath(path))


def _is_saved(folder: Path) -> bool:
    return os.path.isfile(folder / "dataset_dict.json") or (
        os.path.isfile(folder / "state.json") and os.path.isfile(folder / "dataset_info.json")
    )


def saved_corpora(folder: Path, levels: int = _DOWN) -> list[Path]:
    """The folder, if it is a saved Dataset or DatasetDict, or else those that lie in it."""
    if _is_saved(folder):
        return [folder]
    inner = sorted(x for x in folder.glob("[!.]*") if x.is_dir()) if levels else []
    return [found for x in inner for found in saved_corpora(x, levels - 1)]


def _download(source: str) -> Path:
    named = _HUB_ID.fullmatch(re.sub(r"^(hf://|https://huggingface\.co/)datasets/", "", source))
    if not named or Path(named["repo"]).parent.exists() or source.endswith(".parquet"):
        raise InputError(f"{source} does not exist. Name {KINDS}: owner/name[@revision][/folder].")
    import huggingface_hub

    try:
        root = huggingface_hub.snapshot_download(named["repo"], repo_type="dataset", revision=named["revision"])
    except Exception as error:  # the client's errors share no narrower base
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"{source} is not on disk, and the Hub did not give it ({reason}). "
            "Check the name; a private corpus needs `hf auth login`."
        ) from error
    return Path(root, named["inside"].lstrip("/"))


def _declared_configs(folder: Path) -> dict[str, Parts]:
    """The configs that a dataset card lists, if they are in Parquet."""
    card = folder / "README.md"
    if not os.path.isfile(card) or not card.read_bytes().startswith(b"---"):
        return {}
    from huggingface_hub import metadata_load
    from yaml import YAMLError

    def matching(patterns: str | list[str]) -> list[Path]:
        patterns = [patterns] if isinstance(patterns, str) else patterns
        return sorted({file for x in patterns for file in folder.glob(re.sub(r"\*\*(?!/)", "**/*", x))})

    configs: dict[str, Parts] = {}
    try:
        for config in (metadata_load(card) or {}).get("configs", []):
            inner, listed = config.get("data_dir", "."), config.get("data_files", f"{config.get('data_dir', '.')}/**")
            if isinstance(listed, list) and isinstance(listed[0], dict):
                parts = {entry["split"]: matching(entry["path"]) for entry in listed}
            else:
                parts = _by_split(folder / inner, matching(listed))
            parts = {name: [x for x in files if x.suffix == ".parquet"] for name, files in parts.items()}
            if parts := {name: files for name, files in parts.items() if files}:
                configs[config["config_name"]] = parts
    except (YAMLError, ValueError, LookupError, TypeError, AttributeError, NotImplementedError) as error:
        raise InputError(f"Cannot read the configs in {card} ({error}). Correct them, or name a folder.") from error
    return configs


def _named_split(file: Path) -> tuple[Path, str] | None:
    """The folder and the split that a relative name such as a/ood-00000-of-00001.parquet or a/test/0.parquet tells."""
    shard = re.fullmatch(r"(\w+)-\d{5}-of-\d{5}.*", file.stem)
    if shard and (split_word(shard[1]) or not any(map(split_word, file.parent.parts))):
        return file.parent, shard[1]
    for depth, part in reversed(list(enumerate(file.parts))):
        if word := split_word(part):
            return Path(*file.parts[:depth]), word
    return None


def _by_split(folder: Path, files: list[Path]) -> Parts:
    """Files whose names tell no split are for training, unless others are named for it."""
    named = {file: _named_split(file.relative_to(folder)) for file in files}
    others = "other" if any(x and split_word(x[1]) in TRAINING_WORDS for x in named.values()) else "train"
    parts: Parts = {}
    for file, found in named.items():
        parts.setdefault(found[1] if found else others, []).append(file)
    return parts


def _only(source: str, names: list[str]) -> str:
    if not names:
        raise InputError(f"{source} holds no corpus. Name {KINDS}.")
    if len(names) > 1:
        raise InputError(
            f"{source} holds several corpora or configs ({', '.join(names)}). "
            f"Name one, as in {source.rstrip('/')}/{names[-1]}."
        )
    return names[0]


def _of_parquet(path: Path, parts: Parts) -> Location:
    return Location(path, Path(os.path.commonpath([x.parent for files in parts.values() for x in files])), parts)


def _by_card(source: str, path: Path) -> Location | None:
    """The config that `path` names or holds, by the dataset card in it or above it."""
    path = _absolute(path)
    for root in (path, *path.parents[:_UP]):
        configs = _declared_configs(root)
        if not path.exists() and path.name in configs:
            return _of_parquet(path.parent, configs[path.name])
        inside = [name for name, parts in configs.items() if _of_parquet(path, parts).folder.is_relative_to(path)]
        if inside:
            return _of_parquet(
                path, configs[path.name if root != path and path.name in inside else _only(source, inside)]
            )
    return None


def holds_tracks(file: Path) -> bool:
    """Whether a Parquet file has a row for each track, as a corpus does."""
    try:
        return any(name.startswith("noisy_") for name in pq.read_schema(file).names)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {file} ({error}). Write it again.") from error


def _by_names(source: str, path: Path) -> Location:
    """The corpus in a folder with no card. Folders that each have a split of the same name are configs."""
    files = sorted(x for x in path.rglob("*.parquet") if not re.search(r"(^|/)\.", x.relative_to(path).as_posix()))
    if not any(map(holds_tracks, files)) and ((saved := saved_corpora(path)) or not files):
        return Location(path, path / _only(source, [str(x.relative_to(path)) for x in saved]))
    homes = defaultdict(set)
    for home, split in filter(None, (_named_split(x.relative_to(path)) for x in files)):
        homes[split].add(str(home))
    for configs in homes.values():
        _only(source, sorted(configs))
    return _of_parquet(path, _by_split(path, files))


def locate(source: str | Path) -> Location:
    """The one corpus at a path or, once downloaded, at a Hub id. Either may end in the name of a config."""
    source, path = str(source), Path(source).expanduser()
    if not path.exists() and not _by_card(source, path):
        path = _download(source)
    if path.is_file():
        return Location(path, path.parent, {"train": [path]})
    if _is_saved(path):
        return Location(path, path)
    return _by_card(source, path) or _by_names(source, path)
