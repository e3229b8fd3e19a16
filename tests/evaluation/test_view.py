from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.builders import boxes_of, clean_motion, refusal, run, tracks_of
from tests.evaluation.pages import data_of, unpack
from trackb.evaluation import view_page
from trackb.evaluation.curves import trace
from trackb.evaluation.level import up_in_world
from trackb.geometry.boxes import Boxes
from trackb.tracks.tracks import Estimate


def turned(boxes, degrees):
    """About the boxes' own y axis."""
    turn = Rotation.from_rotvec(np.outer(degrees, [0, 1, 0]), degrees=True).as_matrix()
    return Boxes(boxes.center, boxes.dims, boxes.R @ torch.from_numpy(turn))


def curves_of(truth, noisy, model, symmetric=True):
    tracks = replace(tracks_of(clean_motion(len(truth))), noisy=noisy, gt=truth, gt_valid=torch.ones(len(truth)) > 0)
    return trace(tracks, {"noisy": Estimate(noisy), "model": Estimate(model)}, symmetric).sources


def test_a_box_that_drifts_past_45_degrees_is_drawn_without_a_jump():
    truth, drift = boxes_of(clean_motion(60)), np.linspace(0, 70, 60)
    drifting = turned(truth, drift)
    sources = curves_of(truth, drifting.relabel(torch.arange(60) * 7 % 24), drifting.relabel(torch.tensor([13] * 60)))
    for values in (sources["noisy"], sources["model"]):
        np.testing.assert_allclose(values["angle"], drift, atol=1e-5)
        np.testing.assert_allclose(values["side_x"], truth.dims[:, 0])
        assert max(values[f"turn_{axis}"].diff().abs().max() for axis in "xyz") < 4


def test_sides_that_are_really_swapped_are_drawn_swapped():
    truth = boxes_of(clean_motion(20))
    crosswise = turned(truth, [90] * 20)
    values = curves_of(truth, truth, crosswise)["model"]
    assert (values["side_x"] == 0.7).all() and (values["side_z"] == 1).all() and values["IoU"].max() < 0.6
    np.testing.assert_allclose(curves_of(truth, truth, crosswise, symmetric=False)["model"]["angle"], 90)


def test_the_turn_keeps_counting_through_whole_circles():
    truth = boxes_of(clean_motion(101, spin=2))
    assert curves_of(truth, truth, truth)["model"]["turn_y"][-1] == pytest.approx(np.degrees(2 * 10 * 0.96))


@pytest.mark.parametrize("pitch", [0, 25, 60])
@pytest.mark.parametrize("seed", range(4))
def test_up_is_found_in_any_world_frame(pitch, seed):
    rng, tilt = np.random.default_rng(seed), Rotation.random(rng=seed)
    camera = tilt * Rotation.from_euler("YX", np.c_[np.linspace(0, 40, 30), [-pitch] * 30], degrees=True)
    standing = tilt * Rotation.from_euler("Y", np.repeat(rng.uniform(0, 360, 3), 10)[:, None], degrees=True)
    boxes = Boxes(torch.zeros(30, 3), torch.ones(30, 3), torch.from_numpy(standing.as_matrix()))
    up = up_in_world(boxes.relabel(torch.from_numpy(rng.integers(24, size=30))), torch.from_numpy(camera.as_matrix()))
    assert up.numpy() @ tilt.apply([0, -1, 0]) > np.cos(np.radians(3))


def test_in_the_world_view_a_still_object_stands_still_and_upright(corpus, tmp_path):
    travel = {}
    for frame in ("camera", "world"):
        run("view", corpus, "--video", "indoor-0-000001", "--frame", frame, "--out", tmp_path / f"{frame}.html")
        data = data_of(tmp_path / f"{frame}.html")
        sources = unpack(data, data["packed"])
        assert {"noisy", "kalman", "rts", "truth", "model"} <= set(sources)
        travel[frame] = np.ptp(sources["truth"]["x"])
    assert travel["world"] < 0.3 * travel["camera"]
    R = Rotation.from_rotvec([sources["truth"][f"rotvec_{axis}"][0] for axis in "xyz"]).as_matrix()
    assert np.abs(data["up"] @ R).max() > np.cos(np.radians(10))
    assert "videos include" in refusal("view", corpus, "--video", "nothing", "--out", tmp_path / "x.html")


def test_a_file_keeps_every_frame_its_up_axis_and_its_map_coordinates(tmp_path, monkeypatch):
    rows = (f"{n / 10},{4e6 + n / 100},5e5,1,4,2,1.5,0.3\n" for n in range(400))
    (track := tmp_path / "car.csv").write_text("time_s,x,y,z,length,width,height,yaw\n" + "".join(rows))

    def view(*options):
        run("view", track, "--up=z", "--out", tmp_path / "car.html", "--overwrite", *options)
        data = data_of(tmp_path / "car.html")
        return data, unpack(data, data["packed"])["noisy"]["x"]

    data, x = view()
    assert data["up"] == [0, 0, 1] and data["guide"] == "model"
    np.testing.assert_allclose(x - 4e6, np.arange(400) / 100, atol=1e-5)
    monkeypatch.setattr(view_page, "MAX_FRAMES", 100)
    np.testing.assert_allclose(view("--start=10")[1] - 4e6, np.arange(100, 200) / 100, atol=1e-5)
    assert "Add --start 20 to see the next" in (tmp_path / "car.html").read_text()
    assert "ends at 39.9 s" in refusal("view", track, "--start=40", "--out", tmp_path / "late.html")
