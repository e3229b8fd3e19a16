"""The real client, offline, read back from the files that it wrote."""

import json
import struct
from pathlib import Path

import pytest
import wandb
import yaml
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from tests.builders import run
from tests.training.small import SMALL

BLOCK = 32768


def records(path):
    """A .wandb file is a LevelDB log: blocks of fragments, each behind a checksum, a length and a kind."""
    data, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if BLOCK - at % BLOCK < 7:
            at += BLOCK - at % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending, at = pending + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


@pytest.fixture
def train(corpus, tmp_path, monkeypatch):
    for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    short = ["--trainer.max_epochs=1", "--trainer.limit_train_batches=4", "--trainer.log_every_n_steps=2"]
    yield lambda *more: run("train", *SMALL, f"--data.path={corpus}", f"--run_dir={tmp_path}", *short, *more)
    wandb.teardown()


def test_nothing_is_logged_unasked(trained):
    assert not (trained / "wandb").exists()


def test_one_run_across_a_resume_with_metrics_charts_and_artifacts(train, tmp_path, capsys):
    train("--wandb.project=boxes")
    train("--wandb.project=boxes", "--trainer.max_epochs=2", "--wandb.artifacts=true")
    logged = [record for path in sorted(tmp_path.glob("wandb/offline-run-*/*.wandb")) for record in records(path)]
    runs = [record.run for record in logged if record.HasField("run")]
    assert len(runs) >= 2 and len({(x.run_id, x.project) for x in runs}) == 1
    assert {item.key: json.loads(item.value_json) for item in runs[0].config.update}["data"]["prior"] == "both"
    rows = [
        {x.key or x.nested_key[0]: x.value_json for x in record.history.item}
        for record in logged
        if record.HasField("history")
    ]
    assert all(x.resume for x in runs)
    assert [row["epoch"] for row in rows if "frames_per_second" in row] == ["0", "1"]
    steps = [int(row["trainer/global_step"]) for row in rows if "loss/angle" in row]
    assert len(steps) > 2 and steps == list(range(1, 2 * len(steps), 2))
    assert {"lr/muon", "E_pose24/kalman", "E_pose/noisy", "trajectory/0_table"} <= {key for row in rows for key in row}
    staged = [entry.local_path for record in logged for entry in record.artifact.manifest.contents]
    assert staged and all(Path(path).is_relative_to(tmp_path / "wandb") and Path(path).exists() for path in staged)
    assert "as WANDB_MODE=offline asks" in capsys.readouterr().out
    chart = json.loads(max(tmp_path.glob("wandb/offline-run-*/files/media/table/compare/E_pose_table*")).read_text())
    assert {point[1] for point in chart["data"]} == {"model", "kalman", "noisy"}
    assert {record.artifact.type for record in logged if record.HasField("artifact")} == {"model", "report"}

    # What a copy of the folder can sync: files that are named relative to their run, and are no links.
    last = max(tmp_path.glob("wandb/offline-run-*"))
    names = {file.path for record in records(next(last.glob("*.wandb"))) for file in record.files.files}
    own = {name for name in names if (last / "files" / name).is_file() and not (last / "files" / name).is_symlink()}
    assert {"best.ckpt", "report/report.html"} <= own
    assert any(name.startswith("media/table/compare/E_pose_table") for name in own)


@pytest.mark.parametrize("trouble", ["no key", "dead network"])
def test_it_falls_back_to_offline(train, tmp_path, monkeypatch, capsys, trouble):
    real_init = wandb.init

    def init(**options):
        if options.get("mode") != "offline":
            raise wandb.errors.CommError("timed out")  # what the client raises; nothing is ever sent
        return real_init(**options)

    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setattr(wandb, "init", init)
    if trouble == "dead network":
        monkeypatch.setattr(wandb, "login", lambda **_: True)
    train("--wandb.project=boxes")
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "wandb sync" in line]
    assert ("no API key" if trouble == "no key" else "timed out") in line
    assert (tmp_path / "last.ckpt").exists() and list(tmp_path.glob("wandb/offline-run-*/*.wandb"))


def test_two_trials_of_the_shipped_sweep_log_as_the_agent_asks(train, corpus, tmp_path, monkeypatch):
    sweep = yaml.safe_load((Path(__file__).parents[2] / "scripts" / "sweep.yaml").read_text())
    values = {key: x.get("value", x.get("min", x.get("values", [0])[0])) for key, x in sweep["parameters"].items()}
    values |= {"data.path": str(corpus), "run_dir": str(tmp_path / "sweep")}
    flags = create_sweep_command_args({"args": {key: {"value": value} for key, value in values.items()}})["args"]
    for trial in ("first", "second"):
        for name, value in {"SWEEP_ID": "s1", "PROJECT": "swept", "RUN_ID": trial}.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        train(*sweep["command"][3:-1], *flags)
        wandb.teardown()
        logged = list(records(next((tmp_path / "sweep" / trial).glob("wandb/offline-run-*/*.wandb"))))
        assert {(x.run.run_id, x.run.project, x.run.sweep_id) for x in logged if x.HasField("run")} == {
            (trial, "swept", "s1")
        }
        keys = {item.key or item.nested_key[0] for record in logged for item in record.history.item}
        assert sweep["metric"]["name"] in keys
