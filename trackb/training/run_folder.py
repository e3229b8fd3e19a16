"""A run's folder: who may write to it, what is in it, and whether a command may continue it."""

import csv
import fcntl
import io
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch.plugins.io import TorchCheckpointIO

from trackb.atomic import STAGING_PREFIX, staged
from trackb.config import Config
from trackb.corpus.splits import SPLIT_FILE, split_json
from trackb.errors import InputError
from trackb.models.checkpoint import Checkpoint, read_checkpoint, write_checkpoint

MONITOR = "E_pose/model"
# What may differ when a run resumes. The corpus may move: it is known by its content.
_FREE = ("run_dir", "trainer.", "wandb.", "data.path", "data.max_memory_gb", "data.batch_frames")


def _dotted(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


class RunFolder(TorchCheckpointIO):
    """Also the Trainer's checkpoint writer: Lightning's own can leave half a file on another file system."""

    def __init__(self, path: Path) -> None:
        self.path, self.best, self.last = path, path / "best.ckpt", path / "last.ckpt"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. The kernel lets go however the process ends, so a lock is never stale."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("a")
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}. Name another --run_dir.") from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"Another job is writing to {self.path}. Wait, or name another --run_dir.") from None
            except OSError as error:
                print(f"{self.path} cannot be locked ({error.strerror}); run one job in it at a time.", file=sys.stderr)
            for leftover in self.path.glob(f"{STAGING_PREFIX}*"):
                shutil.rmtree(leftover, ignore_errors=True)
            yield

    def latest(self) -> Path | None:
        """The checkpoint to resume from. A job can die between writing its first best.ckpt and last.ckpt."""
        return next((path for path in (self.last, self.best) if path.exists()), None)

    def refuse_other_config(self, checkpoint: Checkpoint, config: Config) -> None:
        """Raise if the command asks for another run than the one in the folder."""
        if "run" not in checkpoint:
            raise InputError(f"{self.latest()} holds weights but no run. Use --init_from with another --run_dir.")
        # A run from before some setting existed had its default.
        before, now = _dotted(asdict(Config())) | _dotted(checkpoint["run"]["config"]), _dotted(asdict(config))
        changed = [key for key in sorted(before | now) if before.get(key) != now.get(key) and not key.startswith(_FREE)]
        if changed:
            self.refuse("; ".join(f"{key} was {before.get(key)}, now {now.get(key)}" for key in changed))

    def refuse(self, difference: str) -> None:
        """Raise, naming how the command differs from the run."""
        raise InputError(
            f"{self.path} holds a different run: {difference}. Restore that, or name another --run_dir "
            f"(--init_from {self.latest()} starts from these weights)."
        )

    def write_settings(self, config: Config, validation_videos: list[str]) -> None:
        """config.yaml, which --config reads back, and the split."""
        self._write("config.yaml", yaml.safe_dump(asdict(config), sort_keys=False))
        self._write(SPLIT_FILE, split_json(validation_videos))

    def run_id(self, new: str) -> str:
        """The id of a run that has no checkpoint yet: `new`, unless an earlier attempt chose one."""
        if not (self.path / "run_id").exists():
            self._write("run_id", new)
        return (self.path / "run_id").read_text()

    def catch_up(self, checkpoint: Checkpoint) -> None:
        """Finish a save that a kill cut short."""
        if not self.last.exists():
            write_checkpoint(checkpoint, self.last)
        self.write_history(checkpoint["history"])

    def write_history(self, history: list[dict[str, float]]) -> None:
        """metrics.csv, always from the checkpoint's history."""
        text = io.StringIO()
        writer = csv.DictWriter(text, list(history[-1]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(history)
        self._write("metrics.csv", text.getvalue())

    def _write(self, name: str, text: str) -> None:
        if not (self.path / name).exists() or (self.path / name).read_bytes() != text.encode():
            with staged(self.path / name) as draft:
                draft.write_bytes(text.encode())

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """best.ckpt if this epoch is the best, then last.ckpt, then metrics.csv: a kill between any two is harmless."""
        scores = [row[MONITOR] for row in checkpoint["history"]]
        write_checkpoint(checkpoint, *[self.best] * (scores[-1] <= min(scores)), self.last)
        self.write_history(checkpoint["history"])

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)
