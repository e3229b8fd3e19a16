"""Files and folders that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trackb.errors import InputError

STAGING_PREFIX = ".partial-"


def refuse_existing(target: Path, overwrite: bool) -> None:
    """Raise if writing `target` would destroy something. An empty folder is not in the way."""
    if not overwrite and target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise InputError(f"{target} exists. Name another output, or pass --overwrite to replace it.")


@contextmanager
def staged(target: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a path beside `target` for a file or a folder, and move it into place if the block succeeds."""
    refuse_existing(target, overwrite)
    target = target.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=target.parent) as folder:
            draft = Path(folder) / target.name
            yield draft
            if draft.is_file():
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            elif target.is_dir():
                shutil.move(target, Path(folder) / f"{target.name}.old")
            os.replace(draft, target)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}. What was there is unchanged.") from error
