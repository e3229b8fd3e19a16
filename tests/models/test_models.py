from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.builders import clean_motion, config_for, lively, rows_of, run, save_rows, tracks_of, with_noise
from trackb import InputError, Smoother
from trackb.config import ModelConfig
from trackb.corpus.corpus import Corpus
from trackb.geometry.rotations import angle_between, rotvec_to_matrix
from trackb.models.base import build_model
from trackb.models.checkpoint import read_checkpoint
from trackb.models.inference import Inference, predict
from trackb.models.scene import SceneSums

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=["both", "noisy", "kalman", "reference"])
def model(request):
    config = config_for(request.param, "unused")
    torch.manual_seed(0)
    return lively(build_model(config.model, config.data.prior))


def one_batch(tracks):
    return next(iter(Inference(build_model(ModelConfig(), "noisy", symmetric=False), tracks).batches())).batch


def test_other_videos_and_padding_change_nothing(model, corpus):
    tracks = Corpus(corpus).read(groups=["kalman"])
    video = (tracks.video == 2).nonzero()[:, 0]
    together, alone = predict(model, tracks).boxes[tracks.frames_of(video)], predict(model, tracks.select(video)).boxes
    torch.testing.assert_close(together.to_repr(), alone.to_repr(), atol=1e-4, rtol=0)

    def with_other_padding(batch):
        junk = torch.tensor([9.0, -4, 2, 1, 1, 1, 0, 1, 0, 0, 0, 1])
        return model(replace(batch, noisy=batch.noisy.where(batch.mask[..., None], junk)))

    torch.testing.assert_close(
        predict(model, tracks.select(video), with_other_padding).boxes.to_repr(), alone.to_repr()
    )


def test_extrinsics_the_2d_box_and_the_truth_cannot_change_the_output(corpus, trained, tmp_path):
    rng, outputs = np.random.default_rng(0), []
    for name in "ab":
        rows = rows_of(corpus)[:8]
        for row in rows:
            for column, shape in (("extrinsics_cam_to_world", (4, 4)), ("box_2d_proj", (4,)), ("gt_center", (3,))):
                row[column] = rng.normal(size=(row["num_frames"], *shape)).tolist()
        run(
            "smooth",
            save_rows(rows, tmp_path / name),
            "--checkpoint",
            trained,
            "--out",
            tmp_path / f"out-{name}",
            "--device=cpu",
        )
        outputs.append(
            [[row[key] for key in row if key.startswith("smoothed")] for row in rows_of(tmp_path / f"out-{name}")]
        )
    assert outputs[0] == outputs[1]


def test_a_long_track_has_no_seam(model):
    window, tracks = model.config.window, tracks_of(clean_motion(2200, rate=30))
    boxes = predict(model, replace(tracks, kalman=tracks.noisy, kalman_valid=tracks.measured)).boxes
    bend = (boxes.center - tracks.noisy.center).diff(n=2, dim=0).norm(dim=-1)[20:-20]
    frame, hop = torch.arange(21, 2179) + 2, round(window * (1 - model.overlap))
    joins = (frame % hop < 4) | ((frame - window) % hop < 4)
    assert bend[joins].max() < 1.5 * bend[~joins].max()


def test_a_lone_track_is_a_scene_of_one(model):
    tracks = tracks_of(with_noise(clean_motion(40)))
    tracks = replace(tracks, kalman=tracks.noisy, kalman_valid=tracks.measured)

    def with_slots(batch):
        assert batch.slot is None
        return model(replace(batch, slot=torch.arange(batch.track.numel()).view_as(batch.track)))

    alone, in_scene = predict(model, tracks).boxes, predict(model, tracks, with_slots).boxes
    torch.testing.assert_close(alone.to_repr(), in_scene.to_repr(), atol=1e-5, rtol=0)


def test_the_reference_model_starts_as_its_prior(corpus):
    tracks, config = Corpus(corpus).read(np.arange(3), ["kalman"]), config_for("reference", corpus).model
    model = build_model(config, "kalman")
    assert 3.2e6 < sum(parameter.numel() for parameter in model.parameters()) < 3.4e6
    torch.testing.assert_close(predict(model, tracks).boxes.to_repr(), tracks.kalman.to_repr())


def test_scene_agreement_measures_the_turn_onto_other_boxes():
    batch = one_batch(tracks_of(clean_motion(4), clean_motion(4)))
    R = rotvec_to_matrix(torch.tensor([0.3, -0.2, 0.5])) @ rotvec_to_matrix(
        batch.track[..., None] * torch.tensor([0, 0.2 + np.pi / 2, 0])
    )
    track = batch.track.flatten()
    agreement = SceneSums(batch).agreement(R.flatten(0, 1).permute(1, 2, 0), (track == 1).float()[None])[:, track == 0][
        :, 0
    ]
    np.testing.assert_allclose(agreement[[1, 4, 3, 5]], [np.cos(0.8), np.sin(0.8), 0, 0], atol=1e-5)


def test_an_unknown_model_lists_the_known():
    with pytest.raises(InputError, match=r"\['kernel', 'reference', 'spline'\]"):
        build_model(ModelConfig(name="os"), "noisy")


def test_a_version_1_checkpoint_still_gives_its_boxes():
    assert read_checkpoint(FIXTURES / "version1.ckpt")["format_version"] == 1
    stored = dict(np.load(FIXTURES / "version1.npz"))
    expected = {part: stored.pop(f"smoothed_{part}") for part in ("center", "dims", "R")}
    result = Smoother.load(FIXTURES / "version1.ckpt").smooth(**stored)
    for part, values in expected.items():
        np.testing.assert_allclose(getattr(result, part), values, atol=1e-4)


def test_onnxruntime_agrees_with_pytorch_at_any_batch_and_length(trained, corpus, tmp_path):
    run("export", "--checkpoint", trained, "--out", tmp_path / "model.onnx")
    native, exported = Smoother.load(trained), Smoother.load(tmp_path / "model.onnx")
    lone = [tracks_of(with_noise(clean_motion(frames))) for frames in (1, 7, 1100)]
    for tracks in (Corpus(corpus).read(groups=["kalman"]), *lone):
        expected, got = native.estimate(tracks), exported.estimate(tracks)
        # A stretch that has no keyframe at all is so loosely held that the two solvers' rounding shows.
        apart = (got.boxes.to_repr() - expected.boxes.to_repr()).abs().amax(-1)
        assert apart[tracks.spanned(tracks.measured)].max() < 1e-4 and apart.max() < 1e-3
        torch.testing.assert_close(got.center_bound, expected.center_bound, atol=1e-4, rtol=1e-4)
        assert angle_between(got.boxes.R, expected.boxes.R).max() < 1e-4


def test_the_manuals_onnx_example_runs_on_the_shipped_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("export", "--out", "smoother.onnx")
    manual = (Path(__file__).parents[2] / "docs" / "smoothing.md").read_text()
    track = with_noise(clean_motion(53, spin=0.05))
    names = {"stamps": track["timestamps_ns"]} | track
    exec(next(block for block in manual.split("```") if "import onnxruntime" in block).removeprefix("python"), names)
    expected = Smoother.load().smooth(**track)
    np.testing.assert_allclose(names["smoothed_center"], expected.center, atol=1e-4)
    np.testing.assert_allclose(names["smoothed_R"], expected.R, atol=1e-4)
