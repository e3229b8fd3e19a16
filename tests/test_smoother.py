import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.builders import boxes_of, clean_motion, refusal, rows_of, run, with_noise
from tests.oracles import e_pose
from trackb import InputError, Smoother
from trackb.corpus.corpus import Corpus
from trackb.geometry.iou import box_iou
from trackb.models.checkpoint import SHIPPED

PLAIN = [np.eye(3)]


@pytest.fixture(scope="module")
def smoother():
    return Smoother.load()


def error(result, truth):
    return e_pose(boxes_of(result), boxes_of(truth), PLAIN).mean()


def test_it_is_small_and_needs_no_training_library():
    assert SHIPPED.stat().st_size < 5e6
    code = "import sys, trackb; trackb.Smoother.load(); print({'lightning', 'datasets', 'wandb'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("size", [0.02, 1, 20])
@pytest.mark.parametrize("rate", [5, 30, 120])
@pytest.mark.parametrize(("spin", "growth"), [(0, 0), (3.0, 0), (0.5, 0.3)])
def test_a_clean_track_is_unharmed_and_a_noisy_one_improved(smoother, size, rate, spin, growth):
    truth = clean_motion(150, rate, size, spin, growth)
    result, noisy = smoother.smooth(**truth), with_noise(truth)
    assert error(result, truth) < 0.01
    np.testing.assert_allclose(result.dims, truth["dims"], rtol=0.02)
    assert error(smoother.smooth(**noisy), truth) < 0.75 * error(noisy, truth)


def test_labels_and_the_clock_do_not_change_the_boxes(smoother):
    noisy, rng = with_noise(clean_motion(90, spin=1)), np.random.default_rng(0)
    expected = boxes_of(smoother.smooth(**noisy))
    for usual in (0, 2, 9, 19):
        labels = torch.from_numpy(np.where(rng.random(90) < 0.3, rng.integers(24, size=90), usual))
        renamed = vars(boxes_of(noisy).relabel(labels))
        result = smoother.smooth(noisy["timestamps_ns"] + 1_700_000_000 * 10**9, **renamed)
        torch.testing.assert_close(
            boxes_of(result).to_repr(), expected.relabel(torch.tensor(usual)).to_repr(), atol=1e-4, rtol=0
        )


def test_map_coordinates_keep_their_precision(smoother):
    truth = clean_motion()
    truth["center"] += [500_000, 0, 5_000_000]
    assert np.abs(smoother.smooth(**truth).center - truth["center"]).max() < 0.03


def worst(result, truth):
    """The largest error in the center, and in the rotation with no symmetry forgiven."""
    a, b = boxes_of(result), boxes_of(truth)
    turn = Rotation.from_matrix(a.R.mT @ b.R).magnitude()
    return np.array([(a.center - b.center).norm(dim=-1).max(), turn.max()])


def sharp_motion(kind):
    track, frame = clean_motion(90, rate=30, size=0.2, spin=0), np.arange(90)[:, None]
    track["center"][:] = [0.1, 0, 1]
    if kind == "knock":
        track["center"] += np.exp(-(((frame - 40) / 3) ** 2)) * [0.08, 0, 0]
    elif kind == "swerve":
        track["R"] = track["R"] @ Rotation.from_rotvec(np.clip(frame - 40, 0, 3) * [0, 0.9, 0]).as_matrix()
    elif kind == "turn in a gap":
        track["timestamps_ns"][50:] += 4 * 10**9
        track["center"][50:] += 0.4
        track["R"][50:] = track["R"][50:] @ np.diag([-1.0, 1, -1])
    elif kind == "clock jump":
        track["center"] += 0.003 * frame
        track["timestamps_ns"][1:] += 1_700_000_000 * 10**9
    return track


@pytest.mark.parametrize("origin", [(0, 0, 0), (-0.1, 0, -1), (40, -25, 1), (4e5, 5e6, 100)])
@pytest.mark.parametrize("kind", ["knock", "swerve", "turn in a gap", "clock jump"])
def test_sharp_motion_is_kept_wherever_the_origin_is(smoother, kind, origin):
    truth = sharp_motion(kind)
    truth["center"] += origin
    noisy = with_noise(truth, level=0.002) | {"dims": truth["dims"]}
    assert (worst(smoother.smooth(**noisy), truth) < 2 * worst(noisy, truth)).all()


def test_the_corners_of_a_bounce_stay_sharp(smoother):
    truth, harm = clean_motion(160, rate=30, size=0.2, spin=0), []
    for seed in range(12):
        phase = np.arange(160) / (21.3 + 1.7 * seed) % 1
        truth["center"] = np.c_[0 * phase, -1.5 * phase * (1 - phase), 1 + 0 * phase]  # parabolas
        noisy = with_noise(truth, seed, level=0.002) | {"dims": truth["dims"]}
        harm.append(worst(smoother.smooth(**noisy), truth)[0] / worst(noisy, truth)[0])
    assert np.mean(harm) < 1.3, harm


def test_a_track_that_travels_a_hundred_kilometres_keeps_its_millimetres(smoother):
    truth = clean_motion(3000, rate=1, size=2, spin=0.01)
    truth["center"] = np.arange(3000)[:, None] * [30.0, 15, 0.1] + 0.0123
    assert worst(smoother.smooth(**truth), truth)[0] < 0.01


def test_a_wild_pose_moves_nothing(smoother):
    noisy = with_noise(clean_motion(), level=0.01)
    wild, usual = noisy | {"center": noisy["center"].copy()}, ~np.isin(np.arange(60), [0, 30, 31])
    wild["center"][~usual] += 15_000
    expected = smoother.smooth(**noisy, measured_mask=usual)
    np.testing.assert_allclose(smoother.smooth(**wild).center, expected.center, atol=1e-4)


def test_camera_poses_help_under_a_shaking_camera(smoother):
    still, rng = clean_motion(120, spin=0), np.random.default_rng(0)
    still["center"][:] = [0.5, 0, 6]
    poses = np.tile(np.eye(4), (120, 1, 1))
    poses[:, :3, :3] = turn = Rotation.from_rotvec(0.03 * rng.normal(size=(120, 3))).as_matrix()
    truth = still | {"center": np.einsum("tji,tj->ti", turn, still["center"]), "R": turn.mT @ still["R"]}
    noisy = with_noise(truth, seed=5)
    helped, alone = smoother.smooth_many([noisy | {"extrinsics": poses}, noisy])
    assert error(helped, truth) < 0.5 * error(alone, truth)
    np.testing.assert_allclose(alone.center, smoother.smooth(**noisy).center, atol=1e-4)


def test_poses_need_no_dims(smoother):
    truth = clean_motion()
    poses = {name: x for name, x in with_noise(truth).items() if name != "dims"}
    assert error(smoother.smooth(**poses), truth) < 0.6 * error(with_noise(truth), truth)
    stream = smoother.stream(lag=0)
    assert np.isfinite(stream.push(0, poses["center"][0], R=poses["R"][0]).center).all()


def test_a_replayed_track_agrees_with_the_model_in_any_thread_and_after_its_weights_change():
    smoother, tracks = Smoother.load(), [with_noise(clean_motion(n), n) for n in (50, 60, 64, 130) * 3]
    for _ in range(2):
        plain = Smoother(smoother.model, forward=smoother.model)
        with ThreadPoolExecutor(3) as pool:
            replayed = [smoother.smooth(**tracks[0]), *pool.map(lambda track: smoother.smooth(**track), tracks[1:])]
        for track, result in zip(tracks, replayed):
            torch.testing.assert_close(
                boxes_of(result).to_repr(), boxes_of(plain.smooth(**track)).to_repr(), atol=1e-4, rtol=0
            )
        with torch.no_grad():
            smoother.model.stages[1].slow.bias += 0.3
    copy = pickle.loads(pickle.dumps(smoother))
    np.testing.assert_array_equal(copy.smooth(**tracks[0]).R, smoother.smooth(**tracks[0]).R)


def test_threads_share_batches_out_and_change_nothing(smoother):
    tracks = [with_noise(clean_motion(700), seed) for seed in range(12)]
    expected, before = smoother.smooth_many(tracks), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        results = smoother.smooth_many(tracks)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
    for result, wanted in zip(results, expected):
        np.testing.assert_allclose(result.center, wanted.center, atol=1e-5)


def test_calibrating_covers_nine_frames_in_ten_and_moves_no_box(smoother, corpus, tmp_path):
    run("calibrate", corpus, "--out", tmp_path / "mine.pt")
    tracks = Corpus(corpus).read(groups=["gt", "kalman"])
    before, after = smoother.estimate(tracks), Smoother.load(tmp_path / "mine.pt").estimate(tracks)
    torch.testing.assert_close(after.boxes.to_repr(), before.boxes.to_repr())
    covered = (after.boxes.center - tracks.gt.center).norm(dim=-1) <= after.center_bound
    assert covered.float().mean() == pytest.approx(0.9, abs=0.01)
    assert "input" in refusal(
        "calibrate", corpus, "--checkpoint", tmp_path / "mine.pt", "--out", tmp_path / "mine.pt", "--overwrite"
    )


def test_nan_rows_are_unmeasured_and_the_input_is_untouched(smoother):
    noisy, mask = with_noise(clean_motion()), np.arange(60) % 3 != 1
    holed = noisy | {"center": np.where(mask[:, None], noisy["center"], np.nan)}
    np.testing.assert_allclose(
        smoother.smooth(**holed).center, smoother.smooth(**noisy, measured_mask=mask).center, atol=1e-5
    )
    assert np.isnan(holed["center"][1]).all()
    assert np.isnan(smoother.smooth(**noisy | {"center": noisy["center"] * np.nan}).R).all()


@pytest.mark.parametrize("frames", [1, 2, 3])
def test_the_shortest_tracks(smoother, frames):
    truth = clean_motion(frames)
    result = smoother.smooth(**truth)
    assert box_iou(boxes_of(result), boxes_of(truth)).min() > 0.8
    assert np.isfinite(result.velocity).all()


def test_tensors_in_tensors_out_and_many_at_once(smoother):
    tracks = [with_noise(clean_motion(n), n) for n in (20, 300, 1)]
    together = smoother.smooth_many([{name: torch.tensor(x) for name, x in track.items()} for track in tracks])
    for track, result in zip(tracks, together):
        torch.testing.assert_close(result.R, torch.from_numpy(smoother.smooth(**track).R), atol=1e-4, rtol=0)
    scene = smoother.smooth_many([track | {"video_id": "a"} for track in tracks])
    assert not np.allclose(scene[0].R, together[0].R, atol=1e-6, rtol=0)


def test_rates_uncertainty_and_other_times(smoother):
    fine, coarse = clean_motion(590, rate=100, spin=0.8), clean_motion(60, spin=0.8)
    result = smoother.smooth(**coarse, at_ns=fine["timestamps_ns"])
    assert error(result, fine) < 0.01
    assert np.abs(result.velocity - np.gradient(fine["center"], 0.01, axis=0)).mean() < 0.02
    assert np.abs(result.angular_velocity - 0.8 * np.array([0.28, 0.96, 0])).mean() < 0.02
    calm, rough = (smoother.smooth(**with_noise(coarse, level=level)) for level in (0.01, 0.1))
    assert rough.center_uncertainty.mean() > 2 * calm.center_uncertainty.mean()
    assert rough.rotation_uncertainty.mean() > 2 * calm.rotation_uncertainty.mean()


def test_a_stream_answers_each_frame_once_with_steady_labels(smoother):
    truth = clean_motion(50, spin=1)
    noisy, stream, out = with_noise(truth), smoother.stream(lag=4, history=24), []
    boxes = boxes_of(noisy).relabel(13 * (torch.arange(50) > 20))
    for n, stamp in enumerate(noisy["timestamps_ns"]):
        out.append(stream.push(stamp) if n == 30 else stream.push(stamp, **vars(boxes[n])))
        if n == 10:
            with pytest.raises(InputError, match="repeated"):
                stream.push(stamp)
    assert out[:4] == [None] * 4
    out = out[4:] + stream.flush()
    assert [frame.timestamps_ns for frame in out] == list(truth["timestamps_ns"])
    result = {part: np.array([getattr(frame, part) for frame in out]) for part in ("center", "dims", "R")}
    assert error(result, truth) < 0.7 * error(noisy, truth)


def test_a_stream_keeps_its_labels_through_a_fast_spin(smoother):
    truth, stream = clean_motion(30, spin=9), smoother.stream(lag=2)
    out = [stream.push(*frame) for frame in zip(*truth.values())][2:] + stream.flush()
    np.testing.assert_allclose([frame.R for frame in out], truth["R"], atol=0.05)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"timestamps_ns": np.arange(60) / 10}, "looks like seconds"),
        ({"timestamps_ns": -np.arange(60) * 10**8}, "time runs backwards"),
        ({"timestamps_ns": np.broadcast_to(0, 10**8)}, "the limit is 5,000,000"),
        ({"center": np.zeros((59, 3))}, r"center has shape \[59, 3\]"),
        ({"dims": [1, 0, 1]}, "column dims: a size is not positive"),
        ({"R": np.ones((60, 3, 3))}, "not a rotation"),
        ({"at_ns": [10**12]}, "outside its times"),
        ({"extrinsics": np.ones((60, 4, 4))}, "Is each matrix transposed"),
        ({"mask": 1}, "mask is not an input"),
    ],
)
def test_bad_arrays_are_named(smoother, change, named):
    with pytest.raises(InputError, match=named):
        smoother.smooth(**clean_motion() | change)


def test_a_trained_model_replays_as_it_runs(trained, corpus):
    smoother, stored = Smoother.load(trained), Corpus(corpus)
    plain = Smoother(smoother.model, forward=smoother.model)
    for row in range(6):
        track = stored.read(np.array([row]), ["kalman"])
        replayed, expected = smoother.estimate(track), plain.estimate(track)
        torch.testing.assert_close(replayed.boxes.to_repr(), expected.boxes.to_repr(), atol=1e-4, rtol=0)


def test_a_corpus_gives_the_same_rows_when_threads_share_its_shards(corpus, tmp_path, monkeypatch):
    run("smooth", corpus, "--out", tmp_path / "whole")
    monkeypatch.setattr("trackb.pipelines.corpora.THREAD_FRAMES", 500)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        run("smooth", corpus, "--out", tmp_path / "shared")
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)
    for whole, shared in zip(rows_of(tmp_path / "whole"), rows_of(tmp_path / "shared"), strict=True):
        assert whole["object_id"] == shared["object_id"]
        np.testing.assert_allclose(whole["smoothed_center"], shared["smoothed_center"], atol=1e-3)


def test_a_car_ahead_is_followed_where_it_is_far_and_seldom_found(smoother):
    t, rng = np.arange(280) / 10, np.random.default_rng(0)
    depth = 45 + 30 * np.sin(t / 4.5)
    truth = clean_motion(len(t), spin=0) | {
        "center": np.c_[0 * t + 1, 0 * t + 1, depth],
        "dims": np.tile([4, 1.5, 1.7], (len(t), 1)),
    }
    found = rng.random(len(t)) < np.where(depth > 65, 0.1, 0.95)
    result = smoother.smooth(**with_noise(truth, level=0.02), measured_mask=found)
    assert np.abs(result.center[:, 2] - depth).max() < 1.5
