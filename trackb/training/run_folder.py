"""A run's folder: who may write to it, what is in it, and whether a command may continue it."""

import csv
import fcntl
import io
import os
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch.plugins.io import TorchCheckpointIO

from trackb.atomic import remove_leftovers, staged
from trackb.config import Config
from trackb.corpus.splits import DEFAULT_FRACTION, SPLIT_FILE, Split, split_json
from trackb.errors import InputError
from trackb.models.checkpoint import FORMAT_VERSION, Checkpoint, read_checkpoint, write_checkpoint
from trackb.outputs import Output

CURVES = "curves"  # CSVLogger's folder; each job adds a version to it
_FILES = ("best.ckpt", "last.ckpt", "config.yaml", "metrics.csv", SPLIT_FILE, "run_id")
# What may differ when a run resumes. The corpus may move: it is known by its content.
_FREE = ("run_dir", "trainer.", "wandb.", "data.path", "data.max_memory_gb", "data.batch_frames", "optimizer.average")


def _dotted(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _fixed_settings(config: dict[str, Any]) -> dict[str, Any]:
    """The settings that make a run what it is. One from before some setting existed had its default."""
    settings = _dotted(asdict(Config())) | _dotted(config)
    settings["data.val_fraction"] = settings["data.val_fraction"] or DEFAULT_FRACTION
    return {key: value for key, value in settings.items() if not key.startswith(_FREE)}


def epochs_done(checkpoint: Checkpoint) -> int:
    """The whole epochs behind a checkpoint."""
    return checkpoint["loops"]["fit_loop"]["epoch_progress"]["current"]["processed"]


def _between_epochs(checkpoint: Checkpoint) -> Checkpoint:
    """With an epoch whose batches are all done marked as over.

    A Trainer goes back into such an epoch, which goes wrong under `max_steps` or with another number of batches.
    """
    loop = checkpoint.get("loops", {}).get("fit_loop")
    if loop is not None:
        epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
        if batches["is_last_batch"] or epochs["current"]["processed"] == epochs["current"]["started"]:
            for counts in epochs.values():
                counts.update(dict.fromkeys(counts, counts["started"]))
            batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)
            loop["epoch_loop.state_dict"]["_batches_that_stepped"] = checkpoint["global_step"]
    return checkpoint


class RunFolder(TorchCheckpointIO):
    """Also the Trainer's checkpoint writer: Lightning's own can leave half a file on another file system."""

    def __init__(self, path: Path) -> None:
        self.path, self.best, self.last = path, path / "best.ckpt", path / "last.ckpt"

    def refuse_others_files(self, inputs: Iterable[str | Path | None], option: str = "--run_dir") -> None:
        """Raise if a run here would replace one of its inputs, or a file that is not a run's."""
        Output(self.path, "train", inputs, overwrite=True, names=_FILES, option=option)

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
                raise self._taken() from None
            except OSError as error:
                print(f"{self.path} cannot be locked ({error.strerror}); run one job in it at a time.", file=sys.stderr)
            remove_leftovers(self.path)
            yield

    def _taken(self) -> InputError:
        return InputError(f"Another job is writing to {self.path}. Wait, or name another --run_dir.")

    def latest(self) -> Path | None:
        """The checkpoint to resume from. A job can die between writing its first best.ckpt and last.ckpt."""
        return next((path for path in (self.last, self.best) if path.exists()), None)

    def begin(self) -> dict[str, Any]:
        """What a run with no checkpoint yet is known by. An earlier attempt, or a sweep, may have chosen its id."""
        if self.latest():
            raise self._taken()  # it has come and gone since this job looked
        if not (self.path / "run_id").exists():
            trial = os.environ.get("WANDB_RUN_ID") if "WANDB_SWEEP_ID" in os.environ else None
            self._write("run_id", trial or uuid.uuid4().hex[:12])
        return {"id": (self.path / "run_id").read_text(), "begun_in_format": FORMAT_VERSION}

    def stored(self) -> Checkpoint:
        """The latest checkpoint, which must be one of `trackb train`."""
        checkpoint = self.load_checkpoint(self.latest())
        if "config" not in checkpoint.get("run", {}):
            raise InputError(f"{self.latest()} holds weights but no run. Use --init_from with another --run_dir.")
        return checkpoint

    def continued_by(self, run: dict[str, Any]) -> Checkpoint:
        """The latest checkpoint. Raises if it is of another run than the one described."""
        checkpoint = self.stored()
        stored = checkpoint["run"]
        before, now = _fixed_settings(stored["config"]), _fixed_settings(run["config"])
        if changed := [key for key in sorted(before | now) if before.get(key) != now.get(key)]:
            self._refuse("; ".join(f"{key} was {before.get(key)}, now {now.get(key)}" for key in changed))
        paths = f"(data.path was {stored['config']['data']['path']}, now {run['config']['data']['path']})"
        for key, what in (("corpus", "tracks"), ("validation_videos", "validation videos"), ("checksum", "numbers")):
            if stored[key] != run[key]:
                self._refuse(f"the corpus has other {what} {paths}")
        return checkpoint

    def _refuse(self, difference: str) -> None:
        raise InputError(
            f"{self.path} holds a different run: {difference}. Restore that, or name another --run_dir "
            f"(--init_from {self.latest()} starts from these weights)."
        )

    def write_settings(self, config: Config, split: Split) -> None:
        """config.yaml, which --config reads back, and the split."""
        self._write("config.yaml", yaml.safe_dump(asdict(config), sort_keys=False))
        self._write(SPLIT_FILE, split_json(split.validation, split.test))

    def catch_up(self, checkpoint: Checkpoint) -> None:
        """Finish a save that a kill cut short."""
        if not self.last.exists():
            write_checkpoint(checkpoint, self.last)
        self.write_history(checkpoint["history"])

    def write_history(self, history: list[dict[str, float]]) -> None:
        """metrics.csv, always from a checkpoint's history."""
        if history:
            text = io.StringIO()
            writer = csv.DictWriter(text, {key: None for row in history for key in row}, lineterminator="\n")
            writer.writeheader()
            writer.writerows(history)
            self._write("metrics.csv", text.getvalue())

    def _write(self, name: str, text: str) -> None:
        if not (self.path / name).exists() or (self.path / name).read_bytes() != text.encode():
            with staged(self.path / name) as draft:
                draft.write_bytes(text.encode())

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return _between_epochs(read_checkpoint(path))
