"""Start or resume a run."""

import logging
import os
import signal
import uuid
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy

from trackb.config import Config, TrainerConfig
from trackb.errors import InputError
from trackb.models.base import build_model
from trackb.models.checkpoint import initialise, read_checkpoint
from trackb.training.callbacks import Guard, Progress, SaveEveryEpoch
from trackb.training.datamodule import TrackDataModule
from trackb.training.module import SmootherModule
from trackb.training.run_folder import MONITOR, RunFolder
from trackb.training.wandb_log import WandbLog


def _cluster(config: TrainerConfig) -> tuple[ClusterEnvironment, bool]:
    """How the processes were launched, and whether this one is rank 0."""
    cluster: ClusterEnvironment
    if TorchElasticEnvironment.detect():
        cluster = TorchElasticEnvironment()
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        cluster = SLURMEnvironment(auto_requeue=False)  # its requeue saves mid-step and later loads that stale file
    else:
        cluster = LightningEnvironment()
        if config.num_nodes > 1 and "MASTER_ADDR" not in os.environ:
            raise InputError("--trainer.num_nodes above 1 needs a launcher. Run the command under torchrun or srun.")
        return cluster, cluster.local_rank() == 0 and cluster.node_rank() == 0
    if cluster.world_size() != config.devices * config.num_nodes:
        raise InputError(
            f"The launcher started {cluster.world_size()} processes. Set --trainer.devices (on each node) and "
            "--trainer.num_nodes so that their product is the same."
        )
    return cluster, cluster.global_rank() == 0


def _trainer(config: Config, cluster: ClusterEnvironment, folder: RunFolder, callbacks: list[Callback]) -> Trainer:
    wanted, gpus = config.trainer, torch.cuda.device_count()
    on_gpu = wanted.accelerator in ("gpu", "cuda") or (wanted.accelerator == "auto" and gpus > 0)
    if on_gpu and wanted.devices > gpus:
        raise InputError(
            f"{wanted.devices} GPUs were asked for and {gpus} found. See --trainer.accelerator and .devices."
        )
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="lightning")  # tips about loaders and loggers that are not in use
    return Trainer(
        accelerator="cuda" if on_gpu else "cpu",
        devices=wanted.devices,
        num_nodes=wanted.num_nodes,
        # Ranks validate unequal numbers of shards, so a forward pass must not communicate.
        strategy=DDPStrategy(broadcast_buffers=False) if wanted.devices * wanted.num_nodes > 1 else "auto",
        plugins=[cluster, folder],
        callbacks=callbacks,
        max_epochs=wanted.max_epochs,
        gradient_clip_val=config.optimizer.clip,
        default_root_dir=folder.path,
        use_distributed_sampler=False,
        num_sanity_val_steps=0,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def _refuse_other_data(folder: RunFolder, before: dict[str, Any], now: dict[str, Any]) -> None:
    paths = f"(data.path was {before['config']['data']['path']}, now {now['config']['data']['path']})"
    for key, what in (("corpus", "tracks"), ("validation_videos", "validation videos"), ("checksum", "numbers")):
        if before[key] != now[key]:
            folder.refuse(f"the corpus has other {what} {paths}")


def fit(config: Config, report: Callable[[Path], Path] | None = None) -> Path:
    """Train to `trainer.max_epochs`, from wherever the run folder left off, and return its best checkpoint.

    `report` turns the best checkpoint into a folder, for W&B's artifacts.
    """
    assert config.run_dir is not None and config.data.prior is not None
    folder, guard = RunFolder(Path(config.run_dir).expanduser()), Guard()
    cluster, leads = _cluster(config.trainer)
    say: Callable[..., None] = print if leads else lambda *_, **__: None
    with ExitStack() as stack:
        for number, handler in guard.listen().items():
            stack.callback(signal.signal, number, handler)
        data = TrackDataModule(config.data, config.seed, config.model.window)
        torch.manual_seed(config.seed)
        labels = data.label_policy() if config.model.labels == "auto" else config.model.labels
        model = build_model(
            replace(config.model, labels=labels), config.data.prior, data.corpus.symmetric, data.vocabulary()
        )
        data.prepare = model.prepare
        if config.init_from and not folder.latest():
            initialise(model, config.init_from)
        if leads:
            stack.enter_context(folder.locked())

        run = {
            "config": asdict(config), "corpus": data.corpus.identity, "checksum": str(data.findings.checksum),
            "validation_videos": data.validation_videos, "id": uuid.uuid4().hex[:12],
        }  # fmt: skip
        if latest := folder.latest():
            checkpoint = read_checkpoint(latest)
            folder.refuse_other_config(checkpoint, config)
            _refuse_other_data(folder, checkpoint["run"], run)
            run["id"], done = checkpoint["run"]["id"], len(checkpoint["history"])
            if leads:
                folder.catch_up(checkpoint)
            if done >= config.trainer.max_epochs:
                say(f"{folder.path} is finished: {done} epochs. Raise --trainer.max_epochs to train on.")
                return folder.best
            say(f"Resuming {latest} after epoch {done}.")
        elif leads:
            run["id"] = folder.run_id(str(run["id"]))

        log = WandbLog(config, folder.path, str(run["id"]))
        callbacks = [guard, Progress(), SaveEveryEpoch(folder.last, run), *[log] * bool(config.wandb.project)]
        trainer, module = _trainer(config, cluster, folder, callbacks), SmootherModule(model, config, data.frames)
        if leads:
            folder.write_settings(config, data.validation_videos)
        say(
            f"Training on {len(data.training_rows):,} tracks ({data.frames:,} frames), validating on "
            f"{len(data.validation_videos):,} videos. {data.findings.summary()}",
            flush=True,
        )
        stack.push(lambda kind, *_: log.close(succeeded=kind is None))
        trainer.fit(module, data, ckpt_path=latest)
        if config.wandb.artifacts and log.run is not None:
            log.log_artifact("model", folder.best)
            if report is not None:
                log.log_artifact("report", report(folder.best))
    best = min(module.history, key=lambda row: row[MONITOR])
    say(f"Best: epoch {best['epoch'] + 1}, E_pose {best[MONITOR]:.4f}, in {folder.best}")
    return folder.best
