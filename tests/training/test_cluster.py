"""Real processes: kills, signals, several ranks and two nodes."""

import csv
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import torch

from tests.builders import run
from trackb.corpus.corpus import Corpus
from trackb.evaluation.methods import evaluate
from trackb.models.checkpoint import read_checkpoint

TRAIN = str(Path(__file__).parents[2] / "train.py")
EPOCHS = 8
SMALL = ["--config=both", "--init_from=null", "--model.width=24", "--model.layers=2", "--trainer.accelerator=cpu"]


def options(corpus, folder, *more):
    return [*SMALL, f"--data.path={corpus}", f"--run_dir={folder}", f"--trainer.max_epochs={EPOCHS}", *more]


@contextmanager
def started(*arguments):
    """A process in a group of its own, which is ended with it."""
    job = subprocess.Popen(
        [sys.executable, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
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


def interrupt(arguments, number, rank):
    """Signal one rank as soon as an epoch has been reported, which is while its checkpoint is being written."""
    with started(TRAIN, *arguments) as job:
        reported = (line for line in job.stdout if line.startswith("epoch"))
        assert next(reported, None) and (number != signal.SIGKILL or next(reported, None))
        children = map(int, subprocess.run(["pgrep", "-P", str(job.pid)], capture_output=True).stdout.split())
        os.kill([job.pid, *children][rank], number)
        if number != signal.SIGKILL:
            assert f"Stopped by {number.name}" in finish(job, 128 + number)


def history(folder):
    rows = csv.DictReader((folder / "metrics.csv").read_text().splitlines())
    return [{key: float(value) for key, value in row.items() if key != "frames_per_second"} for row in rows]


@pytest.mark.parametrize(
    ("devices", "blows"),
    [(1, [(signal.SIGKILL, 0), (signal.SIGUSR1, 0)]), (2, [(signal.SIGTERM, 1), (signal.SIGKILL, 0)])],
)
def test_an_interrupted_run_ends_bit_identical(corpus, tmp_path, devices, blows):
    unbroken, broken = (options(corpus, tmp_path / name, f"--trainer.devices={devices}") for name in "ab")
    for number, rank in blows:
        interrupt(broken, number, rank)
    assert len(history(tmp_path / "b")) < EPOCHS
    for arguments in (unbroken, broken):
        if devices == 1:
            run("train", *arguments)
        else:
            with started(TRAIN, *arguments) as job:
                finish(job)
    for name in ("last.ckpt", "best.ckpt"):
        torch.testing.assert_close(*(read_checkpoint(tmp_path / x / name)["state_dict"] for x in "ab"), rtol=0, atol=0)
    assert history(tmp_path / "a") == history(tmp_path / "b")
    assert [row["epoch"] for row in history(tmp_path / "b")] == list(range(EPOCHS))


def assert_metrics_are_those_of_one_process(corpus, folder):
    scores, row = evaluate(Corpus(corpus), [str(folder / "last.ckpt")], device="cpu").methods, history(folder)[-1]
    for method in ("model", "kalman", "noisy"):
        for key in ("E_pose", "E_pose24", "accel_mm"):
            assert row[f"{key}/{method}"] == pytest.approx(scores[method].figures[key], rel=1e-5)


def test_a_run_resumes_on_three_ranks_one_of_which_has_no_validation_rows(corpus, tmp_path):
    assert len(Corpus(corpus).split().validation) == 2
    run("train", *options(corpus, tmp_path, "--trainer.max_epochs=1"))
    with started(TRAIN, *options(corpus, tmp_path, "--trainer.max_epochs=2", "--trainer.devices=3")) as job:
        assert finish(job).count("epoch 2/2") == 1
    assert_metrics_are_those_of_one_process(corpus, tmp_path)


def test_two_torchrun_nodes_on_loopback(corpus, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    arguments = options(corpus, tmp_path, "--trainer.max_epochs=1", "--trainer.num_nodes=2")
    with (
        started(*launcher, "--node-rank=0", TRAIN, *arguments) as a,
        started(*launcher, "--node-rank=1", TRAIN, *arguments) as b,
    ):
        assert "epoch 1/1" in finish(a)
        assert "epoch 1/1" not in finish(b)
    assert_metrics_are_those_of_one_process(corpus, tmp_path)
