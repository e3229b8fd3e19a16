"""The learning rate: a linear warm-up, and a linear decay to zero wherever the Trainer's limits end the run."""

import math
from typing import Any

from lightning import Trainer
from torch.optim.lr_scheduler import LRScheduler

from trackb.training.optimizer import Optimizer

MAX_WARMUP_STEPS = 500  # a Trainer with no limit means 1,000 epochs, and expects to be stopped early


def rate_factor(done: int, total: float, warmup: float) -> float:
    """The share of the peak rate for the step after `done` of `total`. With no end in sight it falls as 1 / √steps."""
    middle, rising = done + 0.5, min(warmup * total, MAX_WARMUP_STEPS)
    falling = math.sqrt(rising / middle) if math.isinf(total) else (total - middle) / (total - rising)
    return max(0.0, min(middle / rising, falling))


def batch_counts(trainer: Trainer) -> Any:
    """Lightning's counts of this epoch's batches. `processed` rises as soon as a batch's step is taken."""
    return trainer.fit_loop.epoch_loop.batch_progress.current


class Schedule(LRScheduler):
    """Reads the run's progress from the Trainer. With no state, it survives new limits or devices on resuming."""

    optimizer: Optimizer

    def __init__(self, optimizer: Optimizer, trainer: Trainer, warmup: float) -> None:
        self.trainer, self.warmup = trainer, warmup
        super().__init__(optimizer)

    def _steps(self) -> tuple[int, float]:
        """Done, and in all."""
        trainer, together = self.trainer, self.trainer.accumulate_grad_batches
        if math.isinf(trainer.num_training_batches):  # the loader is not set up yet
            return 0, math.inf
        per_epoch = math.ceil(trainer.num_training_batches / together)
        batches = batch_counts(trainer).processed
        in_epoch = per_epoch if batches >= trainer.num_training_batches else batches // together
        done = trainer.current_epoch * per_epoch + in_epoch
        by_epochs = math.inf if trainer.max_epochs in (None, -1) else per_epoch * (trainer.max_epochs or 0)
        by_steps = math.inf if trainer.max_steps == -1 else done + trainer.max_steps - trainer.global_step
        return done, max(1, min(by_epochs, by_steps))

    def step(self, epoch: int | None = None) -> None:
        """Set the rates for the coming step. Calling this twice changes nothing."""
        done, total = self._steps()
        factor, self.optimizer.progress = rate_factor(done, total, self.warmup), min(1, (done + 1) / total)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * factor
        self._last_lr = [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {}
