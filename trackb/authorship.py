"""Which files a command wrote: known from a record of their digests, or from what they say of themselves."""

import hashlib
import json
import os
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeAlias

from trackb.atomic import staged
from trackb.errors import InputError

Kind: TypeAlias = Literal[
    "simulate", "import", "smooth", "evaluate", "train", "ablate", "view", "export", "calibrate", "bound"
]

MANIFEST = ".trackb.json"
BOUND_TITLE = "trackb bound"
_ATTRIBUTE = "user.trackb"
_ENDS = 2**20  # bytes at each end of a file, in which its mark is sought
_MARKS: dict[Kind, bytes] = {
    "view": rb'(?s)\A<!doctype html>.*?(name="generator" content="trackb view"|<h1>One track, in the \w+ frame<)',
    "bound": rb"(?s)\A(\x89PNG.*?Title\0|%PDF-1.4\n%\xac\xdc.*?/Title \(|<\?xml.*?<dc:title>)" + BOUND_TITLE.encode(),
    "export": rb'(?s)\x06trackb\x12.{1,4}\{"',  # an ONNX model's metadata
    "ablate": rb"\A\| method \| E\\?_pose \| E\\?_pose24 \|",
}
_REPORT_FILES = r"report\.html|metrics\.json|tracks\.csv|summary\.md|table\.tex|figures/(distributions|floor|track_(best|median|worst))\.(png|pdf)"  # noqa: E501
_CORPUS_FILES = r"state\.json|dataset_info\.json|val_video_ids\.json|data-\d+-of-\d+\.arrow"
_WRITING_SECONDS = 10  # a file that is this much newer than its folder's last was edited


class Digest:
    """Of a file that may still be growing."""

    def __init__(self, file: Path) -> None:
        self._file, self._hash, self._read = file, hashlib.sha256(), 0

    def so_far(self) -> str:
        """Only what was appended since the last call is read."""
        with self._file.open("rb") as stream:
            stream.seek(self._read)
            hashlib.file_digest(stream, lambda: self._hash)
            self._read = stream.tell()
        return self._hash.hexdigest()


def _ledger(output: Path) -> Path:
    """Where an output's record is kept on a file system without extended attributes."""
    home = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
    return home / "trackb" / f"{hashlib.sha256(bytes(output)).hexdigest()[:32]}.json"


def record(output: Path, kind: Kind, draft: Path, files: Mapping[str, Path], begun: Mapping[Path, Digest]) -> None:
    """Note that `kind` wrote the `files` of a draft of `output`, some of whose digests are `begun`.

    Reports and corpora hold their own manifest. Other outputs, which programs read file by file, get no file added:
    each has an extended attribute, which any user, host or container can read.
    """
    digests = {name: begun.get(file, Digest(file)).so_far() for name, file in files.items()}
    text = json.dumps({"kind": kind, "files": digests})
    if kind == "evaluate" or "state.json" in files:
        (draft / MANIFEST).write_text(text)
        return
    try:
        for name, file in files.items():
            os.setxattr(file, _ATTRIBUTE, json.dumps([kind, name, digests[name]]).encode())
    except (OSError, AttributeError):  # Python has no setxattr on macOS
        with suppress(InputError), staged(_ledger(output)) as entry:  # unrecorded, it counts as the user's
            entry.write_text(text)


def manifest_writer(folder: Path) -> str | None:
    """The command whose manifest a folder holds."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return _json(folder / MANIFEST)["kind"]
    return None


def _recorded(kind: Kind, output: Path, files: Mapping[str, Path]) -> dict[str, str] | None:
    """The digests of the files that `kind` wrote, by name; None if no command has left a record."""
    digests = {}
    for name, file in files.items():
        with suppress(OSError, AttributeError, ValueError):
            writer, written_as, digest = json.loads(os.getxattr(file, _ATTRIBUTE))
            if (writer, written_as) == (kind, name):
                digests[name] = digest
    for place in () if digests else (output / MANIFEST, _ledger(output)):
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = _json(place)
            return dict(stored["files"]) if stored["kind"] == kind else {}
    return digests or None


def written_by(kind: Kind, output: Path, files: Mapping[str, Path]) -> dict[str, bool]:
    """Those of an output's `files` that `kind` wrote, and whether each is still as it was written."""
    if kind == "export" and _recorded("calibrate", output, files):  # its weights look like an export's
        return {}
    if (output.is_file() and _marked(kind, output)) or (kind == "train" and is_run(output)):
        return dict.fromkeys(files, True)
    if (digests := _recorded(kind, output, files)) is not None:
        return {
            name: not file.is_symlink() and file.is_file() and Digest(file).so_far() == digests[name]
            for name, file in files.items()
            if name in digests
        }
    with suppress(OSError, ValueError, KeyError, TypeError, IndexError):
        if kind == "evaluate" and {"format_version", "methods"} <= set(_json(output / "metrics.json")):
            return _as_old_as(output / "metrics.json", _REPORT_FILES, files)
        if kind == _corpus_maker(output):
            return _as_old_as(output / "state.json", _CORPUS_FILES, files)
    return {}


def _json(file: Path) -> dict:
    return json.loads(file.read_bytes())


def _as_old_as(last: Path, pattern: str, files: Mapping[str, Path]) -> dict[str, bool]:
    """`written_by` for a folder with no manifest, as trackb 0.1 wrote them."""
    limit = last.stat().st_mtime + _WRITING_SECONDS
    return {name: file.lstat().st_mtime < limit for name, file in files.items() if re.fullmatch(pattern, name)}


def _checkpoint_entries(file: Path) -> bytes:
    """The pickle of a trackb checkpoint, which has its keys in plain text; nothing for any other file."""
    with suppress(OSError, zipfile.BadZipFile, StopIteration), zipfile.ZipFile(file) as archive:
        pickled = archive.read(next(name for name in archive.namelist() if name.endswith("/data.pkl")))
        if all(key in pickled for key in (b"format_version", b"vocabulary", b"symmetric", b"state_dict")):
            return pickled
    return b""


def _marked(kind: Kind, file: Path) -> bool:
    if kind == "export" and (entries := _checkpoint_entries(file)):
        return b"optimizer_states" not in entries and b"pytorch-lightning_version" not in entries
    if kind not in _MARKS:
        return False
    with file.open("rb") as stream:
        head = stream.read(_ENDS)
        stream.seek(max(len(head), file.stat().st_size - _ENDS))
        return re.search(_MARKS[kind], head + stream.read()) is not None


def is_run(folder: Path) -> bool:
    """Whether `train` wrote a folder. A run's files change all the time, so they are known by their folder."""
    begun = os.path.isfile(folder / "run_id") and os.path.isfile(folder / ".lock")
    return begun or any(_checkpoint_entries(folder / name) for name in ("last.ckpt", "best.ckpt"))


def _corpus_maker(folder: Path) -> Kind | None:
    """The command of trackb 0.1 that wrote a corpus, from its fingerprint (half a UUID) and its columns' order."""
    if not re.fullmatch("[0-9a-f]{12}4[0-9a-f]{3}", _json(folder / "state.json")["_fingerprint"]):
        return None
    columns = " ".join(_json(folder / "dataset_info.json")["features"])
    if re.search(r"smoothed_R( smoothed_\w+_uncertainty)*( kalman_\w+)*$", columns):
        return "smooth"
    if not re.fullmatch(
        r"video_id object_id category caption .* measured_mask kalman_valid .*noisy_R .* gt_R", columns
    ):
        return None
    return (
        "simulate"
        if re.fullmatch(r"[a-z]+-\d+-0{6}", _json(folder / "val_video_ids.json")["val_video_ids"][0])
        else "import"
    )
