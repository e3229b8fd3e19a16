"""Stopping, saving and showing progress."""

import math
import signal
import sys
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint
from tqdm import tqdm

from trackb.errors import InputError
from trackb.training.datamodule import Step

SIGNALS = (signal.SIGTERM, signal.SIGUSR1)
GPU_STEPS_PER_CHECK = 50  # a check waits for the device


class Guard(Callback):
    """Stops every rank when any is signalled or the loss is not finite.

    Nothing is saved on the way out: a run resumes from the end of an epoch, which is what makes it exact.
    """

    def __init__(self) -> None:
        self.received = 0

    def listen(self) -> dict[signal.Signals, Any]:
        """Take over the signals, and return the handlers that they had."""
        return {number: signal.signal(number, self._note) for number in SIGNALS}

    def _note(self, number: int, _: Any) -> None:
        self.received = number

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.listen()  # Lightning has put in its own, which exits 0 and can hang the other ranks

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, step: Step, index: int) -> None:
        if module.device.type == "cpu" or index % GPU_STEPS_PER_CHECK == GPU_STEPS_PER_CHECK - 1:
            self._check(trainer, module, module.sums.sum().item())

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        self._check(trainer, module, 0.0)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if not math.isfinite(module.history[-1]["loss"] + module.history[-1]["E_pose/model"]):
            raise _diverged(trainer)

    def _check(self, trainer: Trainer, module: Any, loss: float) -> None:
        received, diverged = self.received, not math.isfinite(loss)
        if trainer.world_size > 1:
            flags = torch.tensor([received, diverged], device=module.device)
            torch.distributed.all_reduce(flags, torch.distributed.ReduceOp.MAX)
            received, diverged = flags.tolist()
        if diverged:
            raise _diverged(trainer)
        if received:
            name = signal.Signals(received).name
            module.print(
                f"Stopped by {name}. The same command resumes at epoch {trainer.current_epoch + 1}.", flush=True
            )
            trainer.strategy.barrier()
            sys.exit(128 + received)


def _diverged(trainer: Trainer) -> InputError:
    return InputError(
        f"The loss became NaN or infinite in epoch {trainer.current_epoch + 1}. The checkpoints are as they were "
        "before it. Start a new run with a lower --optimizer.lr."
    )


class SaveEveryEpoch(Checkpoint):
    """Saves at each epoch's end, adding `run`: what a later command needs to tell whether it is the same run."""

    def __init__(self, path: Path, run: dict[str, Any]) -> None:
        self.path, self.run = path, run

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["run"] = self.run

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)


class Progress(Callback):
    """A bar on a terminal, and a line for each epoch, which is all that a cluster's log should get."""

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        self.title = f"epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"
        shape, hidden = "{l_bar}{bar}| {elapsed}<{remaining}", None if trainer.is_global_zero else True
        self.bar = tqdm(desc=self.title, total=1.0, leave=False, disable=hidden, bar_format=shape)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, step: Step, index: int) -> None:
        self.bar.update(step.progress - self.bar.n)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        self.bar.close()
        row = module.history[-1]
        baseline = "kalman" if "E_pose/kalman" in row else "noisy"
        scores = [
            f"{key} {row[f'{key}/model']:.4f} ({baseline} {row[f'{key}/{baseline}']:.4f})"
            for key in ("E_pose", "E_pose24")
        ]
        speed = f"{row['frames_per_second']:,.0f} frames/s"
        module.print(self.title, f"loss {row['loss']:.4f}", *scores, speed, sep="  ", flush=True)
