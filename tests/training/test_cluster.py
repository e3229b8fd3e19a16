"""Real processes on loopback: signals, several ranks, torchrun, and the SLURM script with stand-ins for SLURM."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import torch

from tests.training.small import SMALL, assert_same_run, history, quiet_trainer, small_data
from trackb import InputError, SmootherModule
from trackb.config import TrainerConfig
from trackb.corpus.digests import seen_videos
from trackb.training.cluster import placement

ROOT = Path(__file__).parents[2]
TRAIN, EPOCHS = str(ROOT / "train.py"), 8
# Two tasks, as from `srun -n2`, which sets no SLURM_NTASKS_PER_NODE. It exits with their highest status.
SRUN = """#!/usr/bin/env bash
[ "$1" = --cpus-per-task=3 ] && shift || exit 2
export SLURM_NTASKS=2 SLURM_STEP_NUM_TASKS=2 SLURM_NODEID=0 SLURM_NNODES=1 SLURM_NODELIST=127.0.0.1
SLURM_PROCID=0 SLURM_LOCALID=0 "$@" & first=$!
SLURM_PROCID=1 SLURM_LOCALID=1 "$@" & second=$!
trap 'kill -USR1 $first $second' USR1
echo $$ > "$(dirname "$0")/srun.pid"
wait $first; wait $first; a=$?; wait $second; b=$?
exit $((a > b ? a : b))
"""
STOCK = """
import sys, torch
from tests.training.small import quiet_trainer, small_data, small_module
if __name__ == "__main__":
    module, data = small_module(), small_data(sys.argv[1], max_memory_gb=0.001)
    trainer = quiet_trainer(max_epochs=1, devices=3, strategy="ddp_fork", num_sanity_val_steps=2)
    trainer.fit(module, data)
    torch.save((module.state_dict(), trainer.callback_metrics), sys.argv[2])
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def started(*command, **environment):
    """A process in a group of its own, which is ended with it."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | {key: str(value) for key, value in environment.items()}
    job = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True, env=environment
    )
    try:
        yield job
    finally:
        with suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        job.communicate()


def finish(job, code=0):
    output = job.communicate(timeout=180)[0]
    assert job.returncode == code, output
    return output


def await_an_epoch(job):
    lines = []
    for line in job.stdout:
        if line.startswith("epoch"):
            return
        lines.append(line)
    pytest.fail("".join(lines))


def test_two_ranks_end_bit_identical_through_signals_and_three_launchers(corpus, tmp_path):
    common = [*SMALL, f"--data.path={corpus}", f"--trainer.max_epochs={EPOCHS}", "--trainer.limit_train_batches=2"]
    broken = [*common, f"--run_dir={tmp_path / 'b'}"]

    with started(sys.executable, TRAIN, *broken, "--trainer.devices=2") as job:
        await_an_epoch(job)
        (child,) = subprocess.run(["pgrep", "-P", str(job.pid)], capture_output=True).stdout.split()
        os.kill(int(child), signal.SIGTERM)
        assert "Stopped by SIGTERM" in finish(job, 128 + signal.SIGTERM)

    for name, script in {"srun": SRUN, "scontrol": '#!/bin/sh\necho "scontrol $*"\n'}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_JOB_ID": 77, "SLURM_CPUS_PER_TASK": 3, "MASTER_PORT": free_port(), "TRACKB_PYTHON": sys.executable}
    with started("bash", ROOT / "scripts/train.sbatch", *broken, PATH=f"{tmp_path}:{os.defpath}", **slurm) as job:
        await_an_epoch(job)
        os.kill(int((tmp_path / "srun.pid").read_text()), signal.SIGUSR1)
        output = finish(job, 128 + signal.SIGUSR1)
        assert output.count("Stopped by SIGUSR1") == 1 and "scontrol requeue 77" in output
    assert 2 <= len(history(tmp_path / "b")) < EPOCHS

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    torchrun.append(f"--master-port={free_port()}")
    with (
        started(*torchrun, "--node-rank=0", TRAIN, *broken, "--trainer.num_nodes=2") as first,
        started(*torchrun, "--node-rank=1", TRAIN, *broken, "--trainer.num_nodes=2") as second,
    ):
        assert f"epoch {EPOCHS}/{EPOCHS}" in finish(first) and "epoch" not in finish(second)

    with started(sys.executable, TRAIN, *common, f"--run_dir={tmp_path / 'a'}", "--trainer.devices=2") as job:
        assert "Warning" not in finish(job)
    assert_same_run(tmp_path / "a", tmp_path / "b")
    assert [row["epoch"] for row in history(tmp_path / "b")] == list(range(EPOCHS))


def test_a_stock_trainer_streams_on_three_ranks_one_of_which_has_no_validation_video(corpus, tmp_path):
    with started(sys.executable, "-c", STOCK, corpus, tmp_path / "result.pt") as job:
        finish(job)
    state, scores = torch.load(tmp_path / "result.pt", weights_only=True)
    module, data = SmootherModule(), small_data(corpus)
    module.load_state_dict(state)
    assert len(data.split.validation) == 2
    for key, alone in quiet_trainer().validate(module, data, verbose=False)[0].items():
        assert scores[key].item() == pytest.approx(alone, rel=1e-4), key
    assert seen_videos(data.corpus, module.model.trained_on) == data.split.training


@pytest.fixture
def srun(monkeypatch):
    """Rank 6 of 8, the third task on the second node, with a given number of GPUs in sight."""

    def task(gpus, **options):
        variables = {"NTASKS": 8, "STEP_NUM_TASKS": 8, "PROCID": 6, "LOCALID": 2, "NODEID": 1, "NNODES": 2}
        for name, value in variables.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        return placement(TrainerConfig(**options))

    return task


@pytest.mark.parametrize("options", [{}, {"devices": "auto"}, {"devices": 4, "num_nodes": 2}])
@pytest.mark.parametrize(("gpus", "taken"), [(1, 0), (4, 2)], ids=["--gpus-per-task=1", "--gpus-per-node=4"])
def test_a_task_of_srun_takes_the_right_gpu(srun, gpus, taken, options):
    arguments, leads = srun(gpus, **options)
    (cluster,) = arguments["plugins"]
    assert (cluster.local_rank(), cluster.global_rank(), cluster.world_size(), leads) == (taken, 6, 8, False)
    assert (arguments["accelerator"], arguments["devices"], arguments["strategy"]) == ("cuda", gpus, "ddp")


def test_devices_that_contradict_the_launcher_are_refused(srun):
    with pytest.raises(InputError, match="started 8 processes"):
        srun(4, devices=3)
