"""Start or resume a run: a stock Trainer, a run folder, and the callbacks that keep it."""

import errno
import logging
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger, Logger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from trackb.config import Config
from trackb.errors import InputError
from trackb.models.checkpoint import Checkpoint
from trackb.training.callbacks import PrintScores, SaveBest, SaveLast, Signals, StopOnDivergence, ValidateAtTheEnd
from trackb.training.cluster import placement
from trackb.training.datamodule import TrackDataModule
from trackb.training.module import SmootherModule
from trackb.training.run_folder import CURVES, RunFolder, epochs_done
from trackb.training.scores import MONITOR
from trackb.training.wandb_log import Charts, SafeWandbLogger
from trackb.wording import plural


@contextmanager
def _without_tips() -> Iterator[None]:
    """Lightning's advice is for those who made the Trainer."""
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.filterwarnings("ignore", module="lightning")
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        yield


def _train(config: Config, module: SmootherModule, data: TrackDataModule, latest: Path | None, **given: Any) -> None:
    options = {
        key: value
        for key, value in asdict(config.trainer).items()
        if key not in ("fast", "compile", "save_every_seconds")
    }
    callbacks = [StopOnDivergence(), ValidateAtTheEnd(), PrintScores(), *given.pop("callbacks", [])]
    if on_terminal := sys.stdout.isatty():
        callbacks.append(TQDMProgressBar(refresh_rate=config.trainer.log_every_n_steps))
    trainer = Trainer(
        **options | given, callbacks=callbacks, enable_progress_bar=on_terminal, enable_model_summary=False
    )
    try:
        trainer.fit(module, datamodule=data, ckpt_path=latest)
    except (MisconfigurationException, ValueError) as error:
        if not any(f"`{name}" in str(error) for name in ("val_check_interval", "limit_train_batches")):
            raise
        raise InputError(str(error)) from error  # these two can only be checked against the epoch's length
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(f"Cannot write to {config.run_dir}: {error.strerror}. The checkpoints are intact.") from error


def _limit_reached(checkpoint: Checkpoint, config: Config) -> str | None:
    if 0 <= config.trainer.max_steps <= checkpoint["global_step"]:
        return "max_steps"
    return "max_epochs" if epochs_done(checkpoint) >= config.trainer.max_epochs else None


def _keeping(config: Config, folder: RunFolder, run: dict[str, Any], signals: Signals) -> dict[str, Any]:
    """The Trainer's arguments that write to the run folder."""
    loggers: list[Logger] = [CSVLogger(folder.path, CURVES)]
    callbacks: list[Callback] = [LearningRateMonitor("step"), SaveBest(folder)]
    callbacks.append(SaveLast(folder, run, signals, config.trainer.save_every_seconds))
    if config.wandb.project:
        loggers.append(wandb := SafeWandbLogger(config, folder.path, run.get("id", "")))  # rank 0 alone needs the id
        callbacks.append(Charts(wandb))
    return {"logger": loggers, "callbacks": callbacks, "default_root_dir": folder.path}


def fit(config: Config, report: Callable[[Path], Path] | None = None) -> Path:
    """Train to the Trainer's limits, from wherever the run folder left off, and return its best checkpoint.

    `report` turns the best checkpoint into a folder, for W&B's artifacts.
    """
    folder, signals = RunFolder(Path(str(config.run_dir)).expanduser()), Signals()
    with _without_tips(), ExitStack() as stack:
        where, leads = placement(config.trainer)
        say: Callable[..., None] = print if leads else lambda *_, **__: None
        for number, handler in signals.listen().items():
            stack.callback(signal.signal, number, handler)
        data = TrackDataModule.from_config(config)
        folder.refuse_others_files([*data.corpus.files, config.init_from])
        latest = None if config.trainer.fast_dev_run else folder.latest()
        if leads and latest:
            stack.enter_context(folder.locked())  # a new run's folder is made only once its corpus has passed

        run = data.fingerprint | {"config": asdict(config)}
        if latest:
            checkpoint = folder.continued_by(run)
            run, done = (
                checkpoint["run"] | run,
                f"{epochs_done(checkpoint)} epochs, {checkpoint['global_step']:,} steps",
            )
            if leads:
                folder.catch_up(checkpoint)
            if limit := _limit_reached(checkpoint, config):
                say(f"{folder.path} is finished: {done}. Raise --trainer.{limit} to train on.")
                return folder.best
            say(f"Resuming {latest} after {done}.")
        module = SmootherModule.from_config(replace(config, init_from=None) if latest else config)
        module.adapt(data)
        data.require_inputs_of(module.model)
        say(
            f"Training on {plural(len(data.training_rows), 'track')} ({data.frames:,} frames), validating on "
            f"{plural(len(data.split.validation), 'video')}. {data.findings.summary()}",
            flush=True,
        )
        if config.trainer.fast_dev_run:
            _train(config, module, data, None, **where, logger=False, enable_checkpointing=False)
            return folder.best

        if leads:
            if not latest:
                stack.enter_context(folder.locked())
                run |= folder.begin()
            folder.write_settings(config, data.split)
        keeping = _keeping(config, folder, run, signals)
        if wandb := config.wandb.project and keeping["logger"][-1]:
            stack.push(lambda kind, *_: wandb.close(succeeded=kind is None))
        where["plugins"].append(folder)
        epoch_zero = -1 if config.init_from and not latest else 0  # a sanity check on all the validation videos
        _train(config, module, data, latest, **where, **keeping, num_sanity_val_steps=epoch_zero)
        if leads and wandb and config.wandb.artifacts:
            wandb.log_artifact("model", folder.best)
            if report is not None:
                wandb.log_artifact("report", report(folder.best))

    best = module.best_row
    which = f"epoch {best['epoch'] + 1}" if "epoch" in best else "epoch 0, as no epoch beat the starting weights"
    say(f"Best: {which}, E_pose {best[MONITOR]:.4f}, in {folder.best}")
    return folder.best
