import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.builders import boxes_of, clean_motion, rows_of, run, save_rows, tracks_of, with_noise
from trackb.tracks.viewpoint import Viewpoint

Z_UP = Rotation.from_euler("x", -90, degrees=True).as_matrix()
TRUTH = clean_motion()


def observed(truth=TRUTH, level=0.05):
    return replace(tracks_of(with_noise(truth, level=level)), gt=boxes_of(truth), gt_valid=torch.ones(60, dtype=bool))


def camera(R, position):
    poses = torch.eye(4, dtype=torch.float64).repeat(60, 1, 1)
    poses[:, :3, :3], poses[:, :3, 3] = torch.tensor(R), torch.tensor(position)
    return poses


def moved(tracks, poses):
    return replace(tracks, noisy=tracks.noisy.transform(poses), gt=tracks.gt.transform(poses))


@pytest.mark.parametrize("position", [(0.0, 0.0, 0.0), (0.0, 0.0, 5.0), (2500.0, 0.0, 0.0)])
def test_boxes_before_a_camera_are_scored_from_the_origin_wherever_the_camera_is(position):
    tracks = replace(observed(), extrinsics=camera(np.eye(3), position))
    assert Viewpoint.of(tracks) is Viewpoint.ORIGIN
    np.testing.assert_allclose(Viewpoint.ORIGIN.ranges(tracks), np.linalg.norm(TRUTH["center"], axis=1))


def test_a_distant_target_and_a_lidars_frame_are_no_maps():
    assert Viewpoint.of(observed(TRUTH | {"center": TRUTH["center"] + [0, 0, 2000]}, level=2)) is Viewpoint.ORIGIN
    assert Viewpoint.of(moved(observed(), camera(Z_UP, (0.0, 0.0, 0.0)))) is Viewpoint.ORIGIN


@pytest.mark.parametrize("R", [np.eye(3), Z_UP])
@pytest.mark.parametrize("position", [(1500.0, 2000.0, 0.0), (0.0, 0.0, 2500.0), (4e5, 5e6, 30.0)])
def test_on_a_map_range_is_from_the_camera_or_else_from_the_size(R, position):
    tracks = moved(observed(), poses := camera(R, position))
    assert Viewpoint.of(tracks) is Viewpoint.UNKNOWN
    np.testing.assert_allclose(Viewpoint.UNKNOWN.ranges(tracks), 5 * np.linalg.norm(TRUTH["dims"], axis=1))
    tracks = replace(tracks, extrinsics=poses)
    assert Viewpoint.of(tracks) is Viewpoint.POSES
    np.testing.assert_allclose(Viewpoint.POSES.ranges(tracks), np.linalg.norm(TRUTH["center"], axis=1), atol=1e-6)


def test_poses_tell_a_map_whose_origin_is_near():
    poses = camera(Z_UP, (3.0, -2.0, 1.0))
    assert Viewpoint.of(replace(moved(observed(), poses), extrinsics=poses)) is Viewpoint.POSES


def test_a_corpus_scores_alike_in_the_cameras_frame_and_on_a_map(corpus, tmp_path, capsys):
    rows = rows_of(corpus)[:20]
    run("check", save_rows(rows, tmp_path / "camera"))
    for row in rows:
        poses = np.array(row["extrinsics_cam_to_world"])
        poses[:, :3, 3] += [1500, 0, 2000]
        row["extrinsics_cam_to_world"] = poses.tolist()
        for source in ("noisy", "kalman", "gt"):
            center = np.einsum("fij,fj->fi", poses[:, :3, :3], row[f"{source}_center"]) + poses[:, :3, 3]
            row[f"{source}_center"], row[f"{source}_R"] = (
                center.tolist(),
                (poses[:, :3, :3] @ row[f"{source}_R"]).tolist(),
            )
    run("check", save_rows(rows, tmp_path / "map"))
    printed = capsys.readouterr().out
    before, after = map(float, re.findall(r"noisy +E_pose (\S+)", printed))
    assert after == pytest.approx(before, abs=2e-4) and printed.count("from the camera's poses") == 1
