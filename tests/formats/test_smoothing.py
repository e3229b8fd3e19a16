"""`trackb smooth` on poses, driving formats and folders."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from tests.builders import clean_motion, refusal, run, with_noise
from tests.formats.samples import NOISY, TRUTH, assert_is_smoothed, kitti, rms, save, smoothed, table, tum

HALF_TURN = Rotation.from_rotvec([0, 0, np.pi]).as_matrix()


def poses_in(path):
    rows = np.loadtxt(path)
    return rows[:, 1:4], Rotation.from_quat(rows[:, 4:])


def degrees_off(turns, R):
    return np.degrees((turns.inv() * Rotation.from_matrix(R)).magnitude())


def save_matrices(folder, track):
    folder.mkdir(parents=True)
    for stamp, center, R in zip(track["timestamps_ns"], track["center"], track["R"]):
        np.savetxt(folder / f"{stamp}.txt", np.r_[np.c_[R, center], [[0, 0, 0, 1]]])


def matrices_in(folder):
    return np.array([np.loadtxt(file) for file in sorted(folder.iterdir())])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("mark", ".,")
def test_tum(tmp_path, mark):
    text = smoothed(tmp_path, "t.txt", tum(NOISY, [7]).replace(".", mark), "--dims", "1,0.5,0.7").read_text()
    center, turns = poses_in(text.replace(mark, ".").splitlines())
    assert text.startswith(f"# timestamp x y z qx qy qz qw\n1700000000{mark}000000001 ")
    assert_is_smoothed(center, turns.as_matrix(), NOISY | {"measured_mask": np.arange(40) != 7, "dims": [1, 0.5, 0.7]})


def test_rows_that_repeat_a_time_both_stay(tmp_path):
    lines = tum(NOISY).splitlines()
    out = smoothed(tmp_path, "t.txt", "\n".join(lines[:9] + lines[8:])).read_text().splitlines()
    assert len(out) == 42 and out[8] == out[9] != lines[8]


@pytest.mark.parametrize("degrees", [57, 100])
def test_a_trajectory_keeps_a_sharp_turn(tmp_path, degrees):
    heading = np.radians(degrees) * (np.arange(40) - 18).clip(0, 3)
    R = Rotation.from_rotvec(heading[:, None] * [0, 0, 1]).as_matrix()
    _, turns = poses_in(smoothed(tmp_path, "t.txt", tum(with_noise(TRUTH | {"R": R}, level=0.01))))
    assert degrees_off(turns, R)[np.r_[:12, 28:40]].max() < 5


def test_poses_that_show_flips_have_them_undone_and_counted(tmp_path, capsys):
    track = {key: values.copy() for key, values in NOISY.items()}
    track["R"][10:24] = track["R"][10:24] @ HALF_TURN
    track["center"][30] += 3
    center, turns = poses_in(smoothed(tmp_path, "t.txt", tum(track, miss=[3, 4])))
    assert degrees_off(turns, TRUTH["R"]).max() < 10 and np.abs(center - TRUTH["center"]).max() < 0.2
    assert "outliers replaced: 1; flips undone: 14; misses filled: 2." in capsys.readouterr().out


def test_a_foundation_pose_folder(tmp_path):
    save_matrices(tmp_path / "debug/ob_in_cam", NOISY)
    run("smooth", tmp_path / "debug", "--out", tmp_path / "out", "--dims", "1,0.5,0.7")
    poses = matrices_in(tmp_path / "out")
    assert_is_smoothed(poses[:, :3, 3], poses[:, :3, :3], NOISY | {"dims": [1, 0.5, 0.7]})


@pytest.mark.parametrize("options", [[], ["--center=0.4,0.2,0"]])
def test_a_flip_about_the_boxs_center_brings_the_meshs_origin_back(tmp_path, options):
    track = with_noise(TRUTH, level=0.01)
    track["center"][8:22] += 2 * track["R"][8:22] @ [0.4, 0.2, 0]
    track["R"][8:22] = track["R"][8:22] @ HALF_TURN
    save_matrices(tmp_path / "ob_in_cam", track)
    run("smooth", tmp_path / "ob_in_cam", "--out", tmp_path / "out", "--dims", "1,0.5,0.7", *options)
    assert np.abs(matrices_in(tmp_path / "out")[:, :3, 3] - TRUTH["center"]).max() < 0.1


@pytest.mark.parametrize(("ids", "kinds"), [((4, 9), ("Car", "Car")), ((4, 4), ("Car", "Cyclist"))])
def test_kitti_results_keep_their_heading_and_other_cells(tmp_path, ids, kinds):
    given, truth = (kitti(noise, ids, kinds=kinds) for noise in (0.05, 0))
    out = smoothed(tmp_path, "0001.txt", given).read_text()
    got, given, truth = (np.loadtxt(text.splitlines(), str) for text in (out, given, truth))
    cars, kept = given[:, 2] != "DontCare", [0, 1, 2, 3, 4, 6, 7, 8, 9]
    assert (got[~cars] == given[~cars]).all() and (got[:, kept] == given[:, kept]).all()
    alpha, boxes = got[cars, 5].astype(float), got[cars, 10:].astype(float)
    error = boxes - truth[cars, 10:].astype(float)
    error[:, -1] = np.angle(np.exp(1j * error[:, -1]))
    assert np.abs(error).mean(0).max() < 0.03
    np.testing.assert_allclose(np.cos(alpha + np.arctan2(boxes[:, 3], boxes[:, 5]) - boxes[:, 6]), 1)


def test_a_kitti_id_that_passes_to_another_class_starts_another_track(tmp_path):
    rows = [line.split() for line in kitti(0.01, (4, 4), kinds=("Car", "Cyclist")).splitlines()]
    rows = [row for row in rows if row[2] == ("Car" if int(row[0]) < 15 else "Cyclist")]
    got = np.loadtxt(smoothed(tmp_path, "0001.txt", "\n".join(map(" ".join, rows))), str)
    np.testing.assert_allclose(got[:, 13].astype(float), [float(row[13]) for row in rows], atol=0.1)


def test_a_format_with_no_columns_gets_its_uncertainty_as_a_table(tmp_path):
    source = save(tmp_path, {"0001.txt": kitti(0)})
    assert ".parquet" in refusal("smooth", source, "--out", tmp_path / "s.txt", "--with-uncertainty")
    run("smooth", source, "--out", tmp_path / "s.parquet", "--with-uncertainty")
    out = pd.read_parquet(tmp_path / "s.parquet")
    assert set(out.object_id) == {"4", "9"} and np.allclose(
        out[["y_m", "velocity_x_m_per_s"]].median(), [0.85, -2], atol=0.1
    )


def test_bop_results_are_each_objects_best_estimates(tmp_path, capsys):
    def row(image, name, score, offset):
        R, t = (" ".join(map(str, x.ravel())) for x in (NOISY["R"][image], 1000 * NOISY["center"][image] + offset))
        return f"48,{image},{name},{score},{R},{t},0.1"

    kinds = [(1, 0.1, 900), (1, 0.9, 0), (2, 0.9, 0), (2, 0.8, 900)]  # a false alarm; two instances
    lines = ["scene_id,im_id,obj_id,score,R,t,time", *(row(image, *kind) for image in range(40) for kind in kinds)]
    out = smoothed(tmp_path, "r.csv", "\n".join(lines)).read_text().splitlines()
    assert [at for at, (old, new) in enumerate(zip(lines, out)) if old != new] == list(range(2, 161, 4))
    assert "several instances, with no track ids, left alone: 80" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["model", "rts"])
def test_camera_poses_tell_the_cameras_shake_from_noise(tmp_path, method):
    rng, still = np.random.default_rng(0), clean_motion(1, spin=0)
    camera = TRUTH | {
        "center": rng.normal(0, 0.3, (40, 3)),
        "R": Rotation.from_rotvec(rng.normal(0, 0.05, (40, 3))).as_matrix(),
    }
    center = np.einsum("fji,fj->fi", camera["R"], still["center"] - camera["center"])
    seen = with_noise(TRUTH | {"center": center, "R": camera["R"].mT @ still["R"]}, level=0.03)
    poses = save(tmp_path, {"camera.txt": tum(camera)})
    out = pd.read_csv(
        smoothed(tmp_path, "t.csv", table(seen).to_csv(index=False), "--camera", poses, "--method", method)
    )
    assert rms(out[["x", "y", "z"]].to_numpy() - center) < 0.5 * rms(seen["center"] - center)
    late = save(tmp_path, {"late.txt": tum(camera | {"timestamps_ns": TRUTH["timestamps_ns"] + 10**12})})
    assert "one clock" in refusal("smooth", tmp_path / "t.csv", "--out", tmp_path / "s.csv", "--camera", late)


def test_a_folder_is_answered_whole_and_what_is_passed_over_is_named(tmp_path, capsys):
    files = {"a.dat": tum(NOISY), "deep/b.txt": tum(NOISY), "none.txt": "", "notes.md": "mine", "config.json": "{}"}
    folder = save(tmp_path / "in", files).parent
    for options in ([], ["--overwrite"]):
        run("smooth", folder, "--out", folder / "out", *options)
    assert {str(path.relative_to(folder / "out")) for path in contents(folder / "out")} == {
        "a.dat",
        "deep/b.txt",
        "none.txt",
    }
    assert f"Passed over, as no tracks: {folder / 'notes.md'}, {folder / 'config.json'}." in capsys.readouterr().out
    save(folder, {"c.dat": "not poses"})
    assert "c.dat has no header" in refusal("smooth", folder, "--out", tmp_path / "out")


def test_skip_faulty_leaves_a_faulty_track_as_it_was(tmp_path):
    given = pd.concat([table().assign(dx=-1.0), table(object_id="b")])
    out = pd.read_csv(smoothed(tmp_path, "t.csv", given.to_csv(index=False), "--skip-faulty"))
    assert np.isclose(out.x, given.x, rtol=0, atol=1e-12).tolist() == [True] * 40 + [False] * 40


def test_only_an_earlier_output_is_ever_replaced(tmp_path):
    save_matrices(tmp_path / "debug/ob_in_cam", NOISY)
    source = save(tmp_path, {"in/t.csv": table().to_csv(), "mine.csv": "precious", "theirs/notes.txt": "precious"})
    run("smooth", source, "--out", out := tmp_path / "s.csv")
    before = contents(tmp_path)
    assert "--overwrite" in refusal("smooth", source, "--out", out)
    for given, target in (
        ("debug", "debug"),
        ("in", "in"),
        ("in", "theirs"),
        ("in/t.csv", "mine.csv"),
        (source, source),
    ):
        assert "--overwrite" not in refusal("smooth", tmp_path / given, "--out", tmp_path / target, "--overwrite")
    run("smooth", source, "--out", out, "--overwrite")
    assert contents(tmp_path) == before


def test_a_small_file_needs_no_library_that_is_slow_to_import(tmp_path):
    source = save(tmp_path, {"t.csv": table().to_csv(index=False)})
    script = "import sys, trackb.cli; trackb.cli.main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "smooth", source, "--out", tmp_path / "s.csv"]
    loaded = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
    assert not {"pandas", "datasets", "lightning", "torchmetrics", "matplotlib", "scipy.spatial"} & set(loaded.split())
