"""Find the files of the corpus that a path or a Hub id names."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from trackb.corpus.splits import split_word
from trackb.errors import InputError

KINDS = "a saved Dataset or DatasetDict, a Parquet file or folder, or a Hub id"
_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>refs/\w+/\w+|[\w.+-]+))?(?P<inside>(/\w[\w.-]*)*)/?")
_LEVELS = 3  # of folders, between a repository's root and its corpus

Parts = dict[str, list[Path]]  # the Parquet files of each split


@dataclass(frozen=True)
class Location:
    """A corpus on disk."""

    path: Path  # what the user named
    folder: Path  # a saved Dataset or DatasetDict, or the folder that holds all the Parquet files
    parquet: Parts | None = None  # None for a saved one

    def split_folders(self) -> tuple[list[Path], list[Path]]:
        """Where the corpus's own split file may lie, and where that of a repository around it may; nearest first."""
        path, folder = (Path(os.path.abspath(x)) for x in (self.path, self.folder))
        top = path if path.is_dir() else path.parent
        top = top.parent if top.name == "data" else top
        own = [x for x in (folder, *folder.parents) if x.is_relative_to(top)]
        return own, [*top.parents[:_LEVELS], *folder.resolve().parents[:_LEVELS]]


def _is_saved(folder: Path) -> bool:
    return os.path.isfile(folder / "dataset_dict.json") or (
        os.path.isfile(folder / "state.json") and os.path.isfile(folder / "dataset_info.json")
    )


def saved_corpora(folder: Path, levels: int = _LEVELS) -> list[Path]:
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
    others = "other" if any(x and split_word(x[1]) in ("train", "training") for x in named.values()) else "train"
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


def locate(source: str | Path) -> Location:
    """The one corpus at a path or, once downloaded, at a Hub id. Either may end in the name of a config."""
    source, path = str(source), Path(source).expanduser()
    if not path.exists() and path.name not in _declared_configs(path.parent):
        path = _download(source)
    if path.is_file():
        return Location(path, path.parent, {"train": [path]})
    if _is_saved(path):
        return Location(path, path)
    if parts := _declared_configs(path.parent).get(path.name):
        return _of_parquet(path if path.exists() else path.parent, parts)
    if configs := _declared_configs(path):
        return _of_parquet(path, configs[_only(source, list(configs))])

    files = sorted(x for x in path.rglob("*.parquet") if not re.search(r"(^|/)\.", x.relative_to(path).as_posix()))
    homes = {found[0] for x in files if (found := _named_split(x.relative_to(path)))}
    homes = homes if len(homes) > 1 else {Path()} if files else set()
    saved = [x.relative_to(path) for x in saved_corpora(path)]
    chosen = Path(_only(source, sorted(map(str, {*homes, *saved}))))
    return Location(path, path / chosen) if saved else _of_parquet(path, _by_split(path, files))
