"""The guard of every command's output: it may replace only what the same command wrote, and never an input."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from trackb import atomic, authorship
from trackb.authorship import MANIFEST, Kind
from trackb.errors import InputError

_ITSELF = "."  # the name of an output that is one file
_MAKE_DATA = ("simulate", "import", "smooth")  # their files, inside an input folder, may be what is read from it


def _files(path: Path) -> Iterator[tuple[str, Path]]:
    """The files at or under a path, by relative name. A link counts as a file."""
    if not path.is_dir():
        yield from [(_ITSELF, path)] if os.path.lexists(path) else []
        return
    for folder, folders, names in os.walk(path):
        links = [name for name in folders if Path(folder, name).is_symlink()]
        folders[:] = [name for name in folders if not name.startswith(atomic.STAGING_PREFIX)]
        for file in (Path(folder, name) for name in sorted(names + links)):
            if file != path / MANIFEST:
                yield file.relative_to(path).as_posix(), file


def _inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


class Output:
    """A file or folder that a command will write. It is checked here, before any work, and again in `staged`.

    Args:
        path: What the user named.
        kind: The command.
        inputs: Every file or folder that the command reads. None, and names that are not on disk, are passed over.
        overwrite: Whether the command's own earlier output may be replaced.
        names: For a folder that is shared with other files, the relative names that the command may write there.
        option: How the command names its output, for messages.
    """

    def __init__(
        self,
        path: str | Path,
        kind: Kind,
        inputs: Iterable[str | Path | None] = (),
        overwrite: bool = False,
        names: Collection[str] | None = None,
        option: str = "--out",
    ) -> None:
        self.path, self.kind, self.overwrite = Path(path).expanduser(), kind, overwrite
        self._target, self._names, self._option = Path(os.path.realpath(self.path)), names, option
        self._inputs = [Path(os.path.expanduser(x)) for x in inputs if x and os.path.exists(os.path.expanduser(x))]
        try:
            self._replaced(names or ())
        except OSError as error:
            raise self._refusal(f"Cannot read {self.path}: {error.strerror}") from error

    def __str__(self) -> str:
        return str(self.path)

    def _refusal(self, cause: str, remedy: str = "Name") -> InputError:
        return InputError(f"{cause}. {remedy} another {self._option}.")

    def _refuse_inputs(self, files: Collection[Path]) -> None:
        target, inodes = self._target, {_inode(file) for file in files if file.exists()}
        for given in self._inputs:
            source = given.resolve()
            if _inode(source) in inodes or (source.is_dir() and self.kind != "evaluate" and source == target):
                raise self._refusal(f"Writing {self.path} would replace the input {given}")
            if self._names is None and target in source.parents:
                raise self._refusal(f"{self.path} holds the input {given}")
            if files and self.kind in _MAKE_DATA and source in target.parents and not authorship.is_run(source):
                raise self._refusal(f"{self.path} exists, and is part of the input {given}")
            if (
                files
                and source.is_dir()
                and inodes & {_inode(x) for x in source.iterdir() if x.is_symlink() and x.exists()}
            ):
                raise self._refusal(f"The input {given} holds a link to {self.path}")

    def _replaced(self, new: Collection[str]) -> dict[str, Path]:
        """The earlier output's files, which give way to the `new` ones. Raises if anything else is in the way."""
        target = self._target
        self._refuse_inputs([])  # before walking a folder that may be vast
        if self.kind == "evaluate" and authorship.manifest_writer(target) not in (None, self.kind):
            raise self._refusal(f"{self.path} is a corpus")  # a report's manifest would replace its own
        if self._names is None or not target.is_dir():
            present = dict(_files(target))
        else:
            present = {name: target / name for name in {*self._names, *new} if os.path.lexists(target / name)}
        if not present:
            return {}
        ours = authorship.written_by(self.kind, target, present)
        if _ITSELF in present and target.is_file() and not target.stat().st_size:
            ours = {_ITSELF: True}  # as mktemp leaves it
        in_the_way = sorted(name for name in present if name in ours or name in new or not ours)
        self._refuse_inputs([present[name] for name in in_the_way])
        for name in in_the_way:
            if name not in ours:
                cause = f"{self.path / name} exists, and `trackb {self.kind}` is not known to have written it"
                raise self._refusal(cause, "Move it away, or name")
            if not ours[name]:
                cause = f"{self.path / name} has changed since `trackb {self.kind}` wrote it"
                raise self._refusal(cause, "Move it away, or name")
        if not self.overwrite:
            what = "the report of another checkpoint or corpus" if self.kind == "evaluate" else "an earlier output"
            raise self._refusal(f"{self.path} exists, and is {what}", "Pass --overwrite to replace it, or name")
        return {name: present[name] for name in ours}

    def appended(self, file: Path) -> None:
        """Digest what has been added to a large file of the draft, so that this is not all left to the end."""
        self._digests.setdefault(file, authorship.Digest(file)).so_far()

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Yield a path at which to make the file or folder, and move it into place if the block succeeds.

        Files that the user has added to an earlier output's folder stay in it.
        """
        target, self._digests = self._target, dict[Path, authorship.Digest]()
        with atomic.drafting(target) as draft:
            yield draft
            new = dict(_files(draft))
            old = self._replaced(new)
            if target.exists() and target.is_dir() != draft.is_dir():
                raise self._refusal(
                    f"{self.path} is a {'folder' if target.is_dir() else 'file'}, and the output is not"
                )
            authorship.record(target, self.kind, draft, new, self._digests)
            if not target.is_dir():
                atomic.move(draft, target)
                return
            # All the old files leave before a new one comes, so the folder never holds a mixture.
            aside = draft.with_name(f"{draft.name}.old")
            leaving = [name for name in (*old, MANIFEST) if (target / name).exists()]
            coming = [name for name in (MANIFEST, *new) if (draft / name).exists()]
            atomic.move_all([*((target / x, aside / x) for x in leaving), *((draft / x, target / x) for x in coming)])
