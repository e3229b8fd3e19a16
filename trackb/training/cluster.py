"""How a job's processes were launched, and what a Trainer must be told of it."""

import os
from typing import Any

import torch
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment

from trackb.config import TrainerConfig
from trackb.errors import InputError


class Srun(SLURMEnvironment):
    """The tasks of one srun, however they were asked for. Lightning's own wants --ntasks-per-node and every GPU seen.

    A task takes one of the `devices` that it sees: its only one under --gpus-per-task=1, or else that of its number.
    """

    def __init__(self, devices: int) -> None:
        super().__init__(auto_requeue=False)  # which saves mid-step, and later loads that stale file
        self.devices = devices

    def world_size(self) -> int:
        return int(os.environ["SLURM_STEP_NUM_TASKS"])

    def local_rank(self) -> int:
        return super().local_rank() % self.devices

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """The tasks decide."""

    @staticmethod
    def _validate_srun_variables() -> None:
        """--ntasks serves as well as --ntasks-per-node."""


def placement(config: TrainerConfig) -> tuple[dict[str, Any], bool]:
    """The Trainer's arguments for its devices and launcher, and whether this process is rank 0."""
    gpus = torch.cuda.device_count()
    on_gpu = config.accelerator in ("gpu", "cuda") or (config.accelerator == "auto" and gpus > 0)
    devices, nodes = config.devices, config.num_nodes
    if devices == "auto":
        devices = max(1, gpus) if on_gpu else 1
    asked = nodes * (len(devices) if isinstance(devices, list) else devices)

    cluster: Any
    if TorchElasticEnvironment.detect():
        cluster, per_node = TorchElasticEnvironment(), int(os.environ["LOCAL_WORLD_SIZE"])
        devices, nodes = devices if isinstance(devices, list) else per_node, cluster.world_size() // per_node
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        if not isinstance(devices, list):
            devices = max(1, gpus) if on_gpu else 1
        cluster = Srun(len(devices) if isinstance(devices, list) else devices)
    else:
        cluster = LightningEnvironment()
        if nodes > 1 and "MASTER_ADDR" not in os.environ:
            raise InputError("--trainer.num_nodes above 1 needs a launcher. Run the command under torchrun or srun.")

    if isinstance(cluster, LightningEnvironment):
        processes, leads = asked, cluster.local_rank() == 0 and cluster.node_rank() == 0
    else:
        processes, leads = cluster.world_size(), cluster.global_rank() == 0
        if config.devices not in (1, "auto") and processes != asked * nodes // config.num_nodes:
            raise InputError(
                f"The launcher started {processes} processes, and --trainer.devices times --trainer.num_nodes is "
                f"{asked}. Leave both out, so that the launcher decides."
            )
    needed = 1 + max(devices, default=0) if isinstance(devices, list) else devices
    if isinstance(devices, list) and not on_gpu:
        raise InputError("A list for --trainer.devices names GPUs, and none is in use. Give a number of processes.")
    if on_gpu and needed > gpus:
        raise InputError(f"{needed} GPUs were asked for and {gpus} found. See --trainer.accelerator and .devices.")
    strategy = "ddp" if config.strategy == "auto" and processes > 1 else config.strategy
    arguments = {"accelerator": "cuda" if on_gpu else "cpu", "devices": devices, "num_nodes": nodes}
    return arguments | {"strategy": strategy, "plugins": [cluster]}, leads
