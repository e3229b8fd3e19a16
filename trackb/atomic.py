"""Files and folders that appear whole or not at all, and leave nothing behind."""

import fcntl
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from trackb.errors import InputError

STAGING_PREFIX = ".partial-"
_LOCK = ".trackb-lock"  # in each staging folder: it names the host, and the writer holds it
_ABANDONED_SECONDS = 7 * 24 * 3600  # another host's lock may not show here, so its drafts are judged by age


def _abandoned(folder: Path, name: str) -> bool:
    """Whether a staging folder's writer is dead. One with no lock counts only if it holds a draft of `name` alone."""
    if not (folder / _LOCK).exists():
        held = {entry.name for entry in folder.iterdir()}
        return bool(held) and held <= {name, f"{name}.arrow"}
    with (folder / _LOCK).open("r+") as lock:
        if lock.read() != socket.gethostname():
            return time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return True


def remove_leftovers(folder: Path, name: str = "") -> None:
    """Delete the drafts that killed commands left in `folder`."""
    for leftover in folder.glob(f"{STAGING_PREFIX}*"):
        with suppress(OSError):  # among them, the lock of a live writer
            if _abandoned(leftover, name):
                shutil.rmtree(leftover)


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """SIGTERM ends the process as it would have, but through every `finally`. A handler already set is kept."""

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, leave))
        yield


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """A path for a draft of `target`, in a staging folder on its file system that is gone when the block ends."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_leftovers(target.parent, target.name)
        home = target.parent
        if target.is_dir():  # it may be a mount point, or the only place that can be written to
            remove_leftovers(home := target)
        with (
            _unwinding_on_sigterm(),
            tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=home) as folder,
            Path(folder, _LOCK).open("w") as lock,
        ):
            with suppress(OSError):  # where locks do not work, no host is named
                fcntl.flock(lock, fcntl.LOCK_EX)
                lock.write(socket.gethostname())
                lock.flush()
            yield Path(folder, target.name)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}. What was there is unchanged.") from error


def move(draft: Path, target: Path) -> None:
    """Put a draft in the place of a file, or of nothing."""
    if draft.is_file():
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
    os.replace(draft, target)


def move_all(moves: Iterable[tuple[Path, Path]]) -> None:
    """Move each file to its free place, in order. If one cannot be moved, the others are moved back."""
    with ExitStack() as undo:
        for source, place in moves:
            place.parent.mkdir(parents=True, exist_ok=True)
            undo.callback(_move_back, place, source)
            os.replace(source, place)
        undo.pop_all()


def _move_back(place: Path, source: Path) -> None:
    if not source.exists():
        os.replace(place, source)


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path for a file's draft, and move it into place if the block succeeds. An `--out` needs `Output`."""
    target = target.resolve()
    with drafting(target) as draft:
        yield draft
        move(draft, target)
