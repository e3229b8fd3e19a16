"""`trackb import`: every row is paired, or is accounted for."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from tests.builders import clean_motion, refusal, run
from tests.formats.samples import NOISY, QUATERNION, TRUTH, kitti, save, table, tum
from trackb.corpus.corpus import Corpus


@pytest.fixture
def imported(tmp_path, monkeypatch, capsys):
    """Write some files, run the command on them, and return the corpus, its tracks and what was printed."""
    monkeypatch.chdir(tmp_path)

    def run_import(files, *arguments, groups=("gt",)):
        save(tmp_path, files)
        run("import", *arguments, "--out", "corpus")
        corpus, said = Corpus("corpus"), capsys.readouterr().out.replace(",", "")
        tracks, dropped = corpus.read(groups=list(groups)), re.findall("Dropped.*", said)
        kept, rows = map(int, re.search(r"Paired (\d+) of (\d+)", said).groups())
        assert kept == tracks.measured.sum() == rows - sum(map(int, re.findall(r": (\d+)", "".join(dropped))))
        return corpus, tracks, said

    return run_import


def objects(track, ids, videos):
    moved = [track | {"center": track["center"] + [3 * place, 0, 0]} for place in range(len(ids))]
    tables = [table(x, name).assign(video_id=video) for video in videos for x, name in zip(moved, ids)]
    return pd.concat(tables).to_csv(index=False)


def test_ids_that_are_plainly_the_same_are_paired_and_the_rest_are_named(imported):
    files = {"e.csv": objects(NOISY, ["1", "2.0", "03", "ghost"], "Wv"), "t.csv": objects(TRUTH, "1239", "wvu")}
    corpus, tracks, said = imported(files, "e.csv", "--truth", "t.csv", "--val-videos", "W")
    assert (corpus.video_id, corpus.object_id, corpus.split().validation) == (list("vvvwww"), list("123123"), ["w"])
    assert tracks.measured.all() and (tracks.noisy.center - tracks.gt.center).abs().max() < 0.2
    assert re.search("no truth: track 'ghost' of video 'W' track 'ghost' of video 'v'", said)
    assert re.search("no estimate: .*track '9' of video 'v'", said) and "Videos left with no track: u." in said


def test_ids_that_differ_only_in_spelling_stay_apart_where_the_truth_has_both(imported):
    files = {"e.csv": objects(NOISY, ["a", "A"], "v"), "t.csv": objects(TRUTH, ["a", "A"], "v")}
    corpus, tracks, _ = imported(files, "e.csv", "--truth", "t.csv")
    assert corpus.object_id == ["A", "a"] and (tracks.noisy.center - tracks.gt.center).abs().max() < 0.2


def test_truth_on_another_clock_is_interpolated_where_it_is_dense(imported):
    fine = clean_motion(1200, rate=300)
    truth = {key: values[np.r_[1:600:3, 799:1200:3]] for key, values in fine.items()}  # 100 Hz, with a hole
    found = {key: values[::10] for key, values in fine.items()}
    _, tracks, said = imported({"e.txt": tum(found), "t.txt": tum(truth)}, "e.txt", "--truth", "t.txt")
    assert tracks.timestamps_ns.tolist() == list(found["timestamps_ns"][np.r_[:60, 80:120]])
    np.testing.assert_allclose(tracks.gt.center[1:], tracks.noisy.center[1:], atol=1e-4)
    np.testing.assert_allclose(tracks.gt.R[1:], tracks.noisy.R[1:], atol=1e-6)
    assert "at times with no ground truth: 20" in said


def test_poses_on_the_truths_frames_get_cameras_and_are_thinned(imported):
    files = {"found.txt": tum(NOISY, [0, 1, 10]), "truth.txt": tum(TRUTH), "camera.txt": tum(TRUTH)}
    options = ["--truth", "truth.txt", "--camera", "camera.txt", "--every=2", "--trim", "--dims=1,2,3"]
    corpus, tracks, _ = imported(files, "found.txt", *options, groups=["gt", "extrinsics"])
    assert corpus.symmetric and tracks.timestamps_ns.tolist() == list(TRUTH["timestamps_ns"][2::2])
    assert (~tracks.measured).nonzero().tolist() == [[4]]
    np.testing.assert_allclose(tracks.noisy.center[0], NOISY["center"][2])
    np.testing.assert_allclose(tracks.extrinsics[:, :3, :3], TRUTH["R"][2::2], atol=1e-12)


@pytest.mark.parametrize("straight", [False, True])
def test_a_trajectory_in_its_own_frame_is_aligned(imported, straight):
    truth = TRUTH | {"center": np.outer(range(1, 41), [0.1, 0.2, 0])} if straight else TRUTH
    turn = Rotation.from_rotvec([0.5, -2, 1]).as_matrix()
    own = truth | {"center": truth["center"] @ turn.T + [9, 8, 7], "R": turn @ truth["R"]}
    corpus, tracks, _ = imported({"e.txt": tum(own), "t.txt": tum(truth)}, "e.txt", "--truth", "t.txt", "--align")
    np.testing.assert_allclose(tracks.noisy.center, tracks.gt.center, atol=1e-6)
    np.testing.assert_allclose(tracks.noisy.R, tracks.gt.R, atol=1e-6)
    assert not corpus.symmetric and "--align" in refusal("import", "e.txt", "--truth", "t.txt", "--out", "c")


def test_a_trackers_own_ids_are_not_taken_for_the_truths(imported):
    files = {"e.csv": objects(NOISY, "21", "v"), "t.csv": objects(TRUTH, "12", "v")}
    _, tracks, _ = imported(files, "e.csv", "--truth", "t.csv", "--match", "distance")
    assert tracks.measured.all() and (tracks.noisy.center - tracks.gt.center).abs().max() < 0.2
    assert "--match distance" in refusal("import", "e.csv", "--truth", "t.csv", "--out", "c")


@pytest.mark.parametrize("detections", [True, False])
def test_kitti_boxes_are_matched_by_distance_and_an_empty_sequence_is_named(imported, detections):
    files = {f"truth/000{video}.txt": kitti(0) for video in range(4)}
    files |= {f"found/000{video}.txt": kitti(0.05, (1, 0), detections) * (video < 2) for video in range(3)}
    corpus, tracks, said = imported(files, "found", "--truth", "truth", "--val-videos", "0001", groups=["gt", "kalman"])
    assert (corpus.object_id, corpus.split().validation) == (["4", "9", "4", "9"], ["0001"])
    np.testing.assert_allclose(tracks.gt[0].center, [0, 0.85, 20])
    np.testing.assert_allclose(tracks.gt[0].dims, [4.2, 1.5, 1.7])
    assert tracks.measured.all() and (tracks.noisy.center - tracks.gt.center).abs().max() < 0.3
    assert "Nothing is in found/0002.txt" in said and "Videos left with no track: 0002 0003." in said
    assert "has no rows" in refusal("import", "found/0002.txt", "--truth", "truth/0002.txt", "--out", "nothing")


def test_bop_results_meet_a_scenes_truth_models_and_cameras(imported):
    def pose(track, image, shift):
        return track["R"][image].ravel().tolist(), (1000 * track["center"][image] + [shift, 0, 0]).tolist()

    kinds = [(5, 0.9, 0), (5, 0.8, 2000), (6, 0.9, -2000)]  # object 5 has two instances
    truth = {
        image: [
            dict(zip(("cam_R_m2c", "cam_t_m2c"), pose(TRUTH, image, shift)), obj_id=name) for name, _, shift in kinds
        ]
        for image in range(40)
    }
    rows = [
        ",".join(
            ["48", str(image), str(name), str(score), *(" ".join(map(str, x)) for x in pose(NOISY, image, shift)), "-1"]
        )
        for image in range(40)
        for name, score, shift in [*kinds[::-1], (6, 0.1, 0)]
    ]
    model = {"min_x": -50, "min_y": -100, "min_z": -150, "size_x": 100, "size_y": 200, "size_z": 300}
    camera = {image: {"cam_R_w2c": np.eye(3).ravel().tolist(), "cam_t_w2c": [0, 0, image]} for image in range(40)}
    files = {
        "r.csv": "\n".join(["scene_id,im_id,obj_id,score,R,t,time", *rows]),
        "ycbv/test/000048/scene_gt.json": json.dumps(truth),
        "ycbv/test/000048/scene_camera.json": json.dumps(camera),
        "ycbv/models/models_info.json": json.dumps({"5": model, "6": model}),
    }
    options = ["--truth", "ycbv/test", "--camera", "ycbv/test"]
    corpus, tracks, _ = imported(files, "r.csv", *options, groups=["gt", "extrinsics"])
    assert (corpus.video_id, corpus.object_id) == (["000048"] * 3, ["5", "5#2", "6"])
    assert tracks.measured.all() and (tracks.noisy.center - tracks.gt.center).abs().max() < 0.2
    np.testing.assert_allclose([tracks.noisy.dims[0], tracks.gt.dims[0]], [[0.1, 0.2, 0.3]] * 2)
    np.testing.assert_allclose(tracks.extrinsics[:40, 2, 3], -np.arange(40) / 1000)


@pytest.mark.parametrize("form", ["json", "csv"])
def test_shirt(imported, form):
    names = [f"img{n + 1:06}.jpg" for n in range(40)]

    def entries(track, end):
        q = Rotation.from_matrix(track["R"]).as_quat(scalar_first=True).tolist()
        keys = "filename", f"q_vbs2tango{end}", f"r_Vo2To_vbs{end}"
        return json.dumps([dict(zip(keys, row)) for row in zip(names, q, track["center"].tolist())][::-1])

    files = {"roe1.json": entries(TRUTH, "_true"), "p.json": entries(NOISY, "_pred")}
    files["p.csv"] = table()[["x", "y", "z", *QUATERNION]].assign(filename=names).to_csv()
    corpus, tracks, _ = imported(files, f"p.{form}", "--truth", "roe1.json")
    assert not corpus.symmetric and tracks.step_seconds == 5
    np.testing.assert_allclose(tracks.noisy.R, NOISY["R"], atol=1e-9)
    np.testing.assert_allclose(tracks.gt.R, TRUTH["R"], atol=1e-9)


def test_only_an_earlier_import_is_ever_replaced(imported, tmp_path):
    files = {"e.csv": table().to_csv(), "t.csv": table(TRUTH).to_csv(), "mine/notes.txt": "precious"}
    imported(files, "e.csv", "--truth", "t.csv")
    for out in (".", "mine", "t.csv"):
        for options in ([], ["--overwrite"]):
            assert "--overwrite" not in refusal("import", "e.csv", "--truth", "t.csv", "--out", out, *options)
    assert "--overwrite" in refusal("import", "e.csv", "--truth", "t.csv", "--out", "corpus")
    assert all((tmp_path / name).read_text() == text for name, text in files.items())


def test_sequences_whose_files_are_called_alike_are_different_videos(imported):
    files = {f"{video}/{name}.txt": tum(track) for video in "ab" for name, track in (("slam", NOISY), ("gt", TRUTH))}
    corpus, _, _ = imported(files, "a/slam.txt", "b/slam.txt", "--truth", "a/gt.txt", "b/gt.txt")
    assert corpus.video_id == ["a", "b"]


def test_one_file_of_several_bodies_gives_the_truth_and_the_camera(imported):
    files = {"e.txt": tum(NOISY), "mocap.csv": objects(TRUTH, ["mug", "rig"], "v")}
    options = ["e.txt", "--truth", "mocap.csv", "--names", "mug", "--dims=1,1,1", "--camera", "mocap.csv"]
    corpus, tracks, _ = imported(files, *options, "--camera-id", "rig", groups=["gt", "extrinsics"])
    assert corpus.object_id == ["mug"] and "--camera-id" in refusal("import", *options, "--out", "c")
    np.testing.assert_allclose(tracks.extrinsics[:, :3, 3] - tracks.gt.center, [[3, 0, 0]] * 40, atol=1e-9)
