import json

import datasets
import numpy as np
import pytest
import torch

from tests.builders import refusal, rows_of, run, save_rows
from trackb.corpus.corpus import Corpus
from trackb.geometry.iou import box_iou
from trackb.tracks.checks import Findings
from trackb.tracks.tracks import Estimate

EPOCH = 1_700_000_000_123_456_789
GROUPS = ["kalman", "gt"]


@pytest.fixture
def rows(corpus):
    return [row for row in rows_of(corpus) if row["num_keyframes"] > 6][:12]


def features(rows, kind, dtype):
    found = datasets.Dataset.from_list(rows).features.copy()
    for name in [f"{source}_{part}" for source in ("noisy", "kalman", "gt") for part in ("center", "dims", "R")]:
        shape, feature = (3, 3) if name.endswith("R") else (3,), datasets.Value(dtype)
        for width in shape:
            feature = datasets.List(feature, length=width if kind == "fixed" else -1)
        array = datasets.Array3D if len(shape) == 2 else datasets.Array2D
        found[name] = (
            array((None, *shape), dtype)
            if kind == "array"
            else (datasets.LargeList if kind == "large" else datasets.List)(feature)
        )
    return found


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["list", "fixed", "array", "large"])
@pytest.mark.parametrize("container", ["dataset", "dict", "file", "folder"])
def test_every_storage_gives_the_stored_numbers(rows, tmp_path, container, kind, dtype):
    for row in rows:
        row["timestamps_ns"] = [EPOCH + stamp for stamp in row["timestamps_ns"]]
    data, path = datasets.Dataset.from_list(rows, features=features(rows, kind, dtype)), tmp_path / "c"
    halves = {"train": data.select(range(7)), "validation": data.select(range(7, 12))}
    if container == "file":
        data.to_parquet(path := tmp_path / "c.parquet")
    elif container == "folder":
        for name, half in halves.items():
            half.to_parquet(path / "data" / f"{name}-00000-of-00001.parquet")
    else:
        (data if container == "dataset" else datasets.DatasetDict(halves)).save_to_disk(str(path))
    chosen = [1, 2, 6, 7, 11]
    tracks = Corpus(path).read(np.array(chosen), GROUPS)
    assert tracks.gt.R.dtype == getattr(torch, dtype)
    assert tracks.timestamps_ns.tolist() == [stamp for i in chosen for stamp in rows[i]["timestamps_ns"]]
    np.testing.assert_array_equal(tracks.gt.R, np.concatenate([rows[i]["gt_R"] for i in chosen]))
    np.testing.assert_allclose(tracks.step_seconds, 0.1)

    if dtype == "float64":
        run("smooth", path, "--out", tmp_path / "out")
        assert [row["gt_center"] for row in rows_of(tmp_path / "out")] == [row["gt_center"] for row in rows]


def spoil(row, fault):
    key = row["measured_mask"].index(True, 2)
    match fault:
        case "short":
            row["noisy_dims"].pop()
        case "null row":
            row["gt_center"] = None
        case "null frame":
            row["noisy_R"][key] = None
        case "ragged frame":
            row["kalman_center"][key].pop()
        case "null time":
            row["timestamps_ns"][1] = None
        case "negative size":
            row["noisy_dims"][key][1] = -0.1
        case "zero size":
            row["gt_dims"][key][0] = 0.0
        case "scaled rotation":
            row["noisy_R"][key] = (1.5 * np.array(row["noisy_R"][key])).tolist()
        case "backwards":
            row["timestamps_ns"][3] = row["timestamps_ns"][1]
        case "milliseconds":
            row["timestamps_ns"] = [stamp // 10**6 for stamp in row["timestamps_ns"]]


@pytest.mark.parametrize(
    ("fault", "column"),
    [
        ("short", "noisy_dims"), ("null row", "gt_center"), ("null frame", "noisy_R"),
        ("ragged frame", "kalman_center"),
        ("null time", "timestamps_ns"), ("negative size", "noisy_dims"), ("zero size", "gt_dims"),
        ("scaled rotation", "noisy_R"), ("backwards", "timestamps_ns"), ("milliseconds", "timestamps_ns"),
    ],
)  # fmt: skip
def test_a_fault_is_named_before_training_and_spares_other_tracks(rows, tmp_path, fault, column, capsys):
    spoil(rows[4], fault)
    path = save_rows(rows, tmp_path / "c")
    message = refusal("train", "--config=both", f"--data.path={path}", f"--run_dir={tmp_path / 'run'}")
    assert str(path) in message and repr(rows[4]["object_id"]) in message and f"column {column}" in message
    assert not (tmp_path / "run").exists()
    tracks, kept = Corpus(path).read_sound(np.arange(12), GROUPS, Findings())
    assert kept.tolist() == [i for i in range(12) if i != 4]
    np.testing.assert_allclose(tracks.gt.center, np.concatenate([rows[i]["gt_center"] for i in kept]))
    with pytest.raises(SystemExit):
        run("check", path)
    assert f"column {column}" in capsys.readouterr().out


def test_only_the_columns_that_a_job_reads_are_needed(rows, tmp_path):
    kept = ["video_id", "object_id", "timestamps_ns", "measured_mask", "noisy_center", "noisy_dims", "noisy_R"]
    path = save_rows([{name: row[name] for name in kept} for row in rows], tmp_path / "c")
    run("smooth", path, "--out", tmp_path / "out")
    assert np.isfinite(np.concatenate([row["smoothed_R"] for row in rows_of(tmp_path / "out")])).all()
    assert "column gt_center is missing" in refusal("train", "--config=noisy", f"--data.path={path}")


def test_what_pipelines_produce_is_mended_counted_and_trained_on(rows, tmp_path, capsys):
    original = Corpus(save_rows(rows, tmp_path / "original")).read(groups=GROUPS)
    rows[1]["measured_mask"] = [False] * len(rows[1]["measured_mask"])
    rows[1]["kalman_valid"] = rows[1]["measured_mask"]
    for row, filler in zip(rows, [np.nan, 0.0] * 6):
        for source, mask in (("noisy", "measured_mask"), ("kalman", "kalman_valid")):
            for part in ("center", "dims", "R"):
                values = np.array(row[f"{source}_{part}"])
                values[~np.array(row[mask])] = filler
                row[f"{source}_{part}"] = values.tolist()
    rows[0]["noisy_R"] = (np.array(rows[0]["noisy_R"]) * [-1, 1, 1]).tolist()
    rows[2]["gt_center"][:2] = [[0.0, 0.0, 0.0], [0.1, 0.0, -1.0]]
    rows[3] |= {name: value[:1] for name, value in rows[3].items() if isinstance(value, list)}
    path = save_rows(rows, tmp_path / "c", [rows[-1]["video_id"]])

    mended, first = Corpus(path).read(groups=GROUPS), original.select([0])
    assert torch.linalg.det(mended.noisy.R).min() > 0.999
    assert box_iou(mended.select([0]).noisy, first.noisy)[first.measured].min() > 0.9999
    run("train", "--config=both", f"--data.path={path}", f"--run_dir={tmp_path / 'run'}", "--trainer.max_epochs=1")
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "Handled" in line]
    for count in ("det R = -1", "no keyframe: 1", "of one frame: 1", "behind the camera: 2", "with no box"):
        assert count in line
    run(
        "evaluate",
        f"--checkpoint={tmp_path / 'run'}",
        f"--data.path={path}",
        f"--out={tmp_path / 'report'}",
        "--data.videos=all",
    )
    scores = json.loads((tmp_path / "report" / "metrics.json").read_text())["methods"]
    assert all(0 < method["E_pose"] < 5 for method in scores.values())


def test_shards_hold_whole_videos(corpus):
    opened = Corpus(corpus)
    shards = opened.shards(frames=900, rng=np.random.default_rng(0))
    assert len(shards) > 2
    assert sorted(np.concatenate(shards)) == list(range(len(opened)))
    assert sum(len({opened.video_id[row] for row in shard}) for shard in shards) == 12


def test_smoothing_keeps_every_row_and_column_in_order(rows, tmp_path, monkeypatch):
    rows = [rows[i] | {"note": f"row {i}"} for i in np.random.default_rng(0).permutation(12)]
    run("smooth", save_rows(rows, tmp_path / "c"), "--out", tmp_path / "whole")
    monkeypatch.setattr(Corpus.shards, "__defaults__", (None, 100, None))
    run("smooth", tmp_path / "c", "--out", tmp_path / "sharded")
    for given, whole, sharded in zip(rows, rows_of(tmp_path / "whole"), rows_of(tmp_path / "sharded"), strict=True):
        assert {name: sharded[name] for name in given} == given
        np.testing.assert_allclose(sharded["smoothed_center"], whole["smoothed_center"], atol=1e-4)

    spoil(rows[5], "backwards")
    assert "time runs backwards" in refusal("smooth", save_rows(rows, tmp_path / "bad"), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    run("smooth", tmp_path / "bad", "--out", tmp_path / "out", "--skip-faulty")
    assert [row["smoothed_R"] is None for row in rows_of(tmp_path / "out")] == [i == 5 for i in range(12)]


def test_rts_makes_the_kalman_columns(rows, tmp_path):
    path = save_rows([{k: v for k, v in row.items() if "kalman" not in k} for row in rows], tmp_path / "c")
    assert "--data.kalman rts" in refusal("train", "--config=both", f"--data.path={path}")
    run("smooth", path, "--method", "rts", "--out", tmp_path / "out")
    tracks = Corpus(tmp_path / "out").read(groups=GROUPS)
    assert tracks.kalman_valid[tracks.measured].all()
    assert box_iou(tracks.kalman, tracks.gt).mean() > box_iou(tracks.noisy, tracks.gt).mean()


def test_smoothing_keeps_class_labels_and_can_be_repeated(rows, tmp_path):
    datasets.Dataset.from_list(rows).class_encode_column("category").save_to_disk(str(tmp_path / "c"))
    run("smooth", tmp_path / "c", "--out", tmp_path / "once")
    run("smooth", tmp_path / "once", "--out", tmp_path / "twice")
    given, twice = (datasets.load_from_disk(str(tmp_path / name)) for name in ("c", "twice"))
    assert twice.features["category"] == given.features["category"]
    assert rows_of(tmp_path / "twice") == rows_of(tmp_path / "once")


def test_without_a_kalman_box_the_smoother_is_given_the_cameras_poses(rows, tmp_path, monkeypatch):
    given = []
    monkeypatch.setattr("trackb.Smoother.estimate", lambda self, tracks: given.append(tracks) or Estimate(tracks.noisy))
    rows = [{name: x for name, x in row.items() if not name.startswith("kalman")} for row in rows]
    run("smooth", save_rows(rows, tmp_path / "c"), "--out", tmp_path / "out")
    np.testing.assert_array_equal(given[0].extrinsics, np.concatenate([row["extrinsics_cam_to_world"] for row in rows]))
