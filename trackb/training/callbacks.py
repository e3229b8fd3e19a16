"""What `trackb train` adds to a Trainer: stopping, saving and reporting."""

import math
import signal
import sys
import time
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment

from trackb.errors import InputError
from trackb.training.run_folder import RunFolder
from trackb.training.schedule import batch_counts
from trackb.training.scores import MONITOR

SIGNALS = (signal.SIGTERM, signal.SIGUSR1)
GPU_STEPS_PER_CHECK = 50  # a check waits for the device


class Signals:
    """Notes a request to stop. Lightning's own handler saves nothing, exits 0, and can hang the other ranks."""

    received = 0

    def listen(self) -> dict[signal.Signals, Any]:
        """Take over the signals, and return the handlers that they had."""
        return {number: signal.signal(number, self._note) for number in SIGNALS}

    def _note(self, number: int, _: Any) -> None:
        self.received = number


class StopOnDivergence(Callback):
    """Raises, on every rank, before weights that are not finite can be saved."""

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        if module.device.type == "cpu" or (index + 1) % GPU_STEPS_PER_CHECK == 0:
            self._require(trainer, module.loss_is_finite())

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if not trainer.sanity_checking:
            self._require(trainer, math.isfinite(module.history[-1]["loss"] + module.history[-1][MONITOR]))

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        self._require(trainer, bool(torch.nn.utils.get_total_norm(module.parameters()).isfinite()))

    def _require(self, trainer: Trainer, finite: bool) -> None:
        if not finite:
            raise InputError(
                f"The loss became NaN or infinite in epoch {trainer.current_epoch + 1}. The checkpoints are as they "
                "were before that. Start a new run with a lower --optimizer.lr."
            )


class ValidateAtTheEnd(Callback):
    """Scores the last weights, which `max_steps` or a sparse validation would leave unscored."""

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
        if trainer.global_step == trainer.max_steps or (last_epoch and trainer.is_last_batch):
            trainer.check_val_every_n_epoch, trainer.should_stop = 1, True  # a Trainer validates when it is stopped


class SaveBest(ModelCheckpoint):
    """best.ckpt. The score to beat comes from the run's history, which begins with the starting weights."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(
            folder.path, folder.best.stem, MONITOR, save_on_train_epoch_end=False, enable_version_counter=False
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The stored state names a folder, which may have moved."""

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        path = self.format_checkpoint_name({})
        if module.starting_scores and trainer.ckpt_path is None:
            trainer.save_checkpoint(path, weights_only=False)
        if module.best_row and self.file_exists(path, trainer):
            self.kth_best_model_path = self.best_model_path = path
            self.best_k_models = {path: torch.tensor(module.best_row[MONITOR])}


class SaveLast(Checkpoint):
    """last.ckpt: at each epoch's end, every so often within one, and on a signal to any rank, which stops them all.

    ModelCheckpoint's timer would also save amid gradient accumulation, and just before a validation, which a Trainer
    then skips on resuming. `run` is what a later command needs to tell whether it continues the same run.
    """

    def __init__(self, folder: RunFolder, run: dict[str, Any], signals: Signals, every_seconds: float) -> None:
        self.folder, self.run, self.signals, self.every_seconds = folder, run, signals, every_seconds
        self.saved_at, self.epoch_length = time.monotonic(), 0.0

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(run=self.run, epoch_length=trainer.num_training_batches)

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        self.epoch_length = checkpoint.get("epoch_length", 0)

    def on_sanity_check_start(self, trainer: Trainer, module: Any) -> None:
        self.signals.listen()  # Lightning has put in its own

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.signals.listen()
        batches, length = batch_counts(trainer), trainer.num_training_batches
        if batches.processed and self.epoch_length != length:  # on other devices, go on from the same share of it
            done = int(batches.processed * length // self.epoch_length)
            batches.increment_by(done - done % trainer.accumulate_grad_batches - batches.processed)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        validates = trainer.should_stop or (index + 1) % int(trainer.val_check_batch or 1) == 0
        if not validates:
            self._within_epoch(trainer)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if not trainer.sanity_checking and not trainer.should_stop:
            self._within_epoch(trainer)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        self._save(trainer)
        if (received := self._agree(trainer)[0]) and not trainer.should_stop:
            self._stop(trainer, received)

    def _agree(self, trainer: Trainer) -> list[int]:
        """The signal that any rank has received, and whether any finds it time to save."""
        flags = [self.signals.received, int(time.monotonic() - self.saved_at >= self.every_seconds)]
        if trainer.world_size == 1:
            return flags
        shared = torch.tensor(flags, device=trainer.strategy.root_device)
        torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
        return shared.tolist()

    def _within_epoch(self, trainer: Trainer) -> None:
        batches = batch_counts(trainer).processed
        if trainer.is_last_batch or batches % trainer.accumulate_grad_batches:
            return
        received, due = self._agree(trainer)
        if received or due:
            self._save(trainer)
        if received:
            self._stop(trainer, received)

    def _save(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.folder.last, weights_only=False)
        if trainer.is_global_zero:
            self.folder.write_history(trainer.lightning_module.history)  # type: ignore[arg-type]
        self.saved_at = time.monotonic()

    def _stop(self, trainer: Trainer, number: int) -> None:
        if trainer.is_global_zero:
            name = signal.Signals(number).name
            print(f"Stopped by {name}. The same command resumes after step {trainer.global_step:,}.", flush=True)
        for logger in trainer.loggers:
            logger.finalize("interrupted")
        trainer.strategy.barrier()  # a launcher kills the other ranks as soon as one fails
        # Lightning's own launcher does so too, and with SIGKILL, so there rank 0 alone tells of the signal.
        cluster = getattr(trainer.strategy, "cluster_environment", None)
        sys.exit(0 if isinstance(cluster, LightningEnvironment) and trainer.local_rank > 0 else 128 + number)


class PrintScores(Callback):
    """A line for each validation, which is all that a cluster's log should get."""

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            row, title, speed = module.starting_scores, f"epoch 0/{trainer.max_epochs}  the starting weights", []
            for logger in trainer.loggers:
                logger.log_metrics(row, step=0)
        else:
            row = module.history[-1]
            title = f"epoch {trainer.current_epoch + 1}/{trainer.max_epochs}  loss {row['loss']:.4f}"
            speed = [f"{row['frames_per_second']:,.0f} frames/s"]
        baseline = "kalman" if "E_pose/kalman" in row else "noisy"
        scores = [
            f"{key} {row[f'{key}/model']:.4f} ({baseline} {row[f'{key}/{baseline}']:.4f})"
            for key in ("E_pose", "E_pose24")
        ]
        module.print("  ".join([title, *scores, *speed]))
        sys.stdout.flush()
