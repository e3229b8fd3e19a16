import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.oracles import random_boxes, scipy_iou
from trackb.geometry.boxes import Boxes
from trackb.geometry.iou import box_iou
from trackb.geometry.rotations import rotvec_to_matrix


def box(center=(0, 0, 0), dims=(1, 1, 1), rotvec=(0, 0, 0)):
    return Boxes(
        *(torch.tensor(x, dtype=torch.float64) for x in (center, dims, Rotation.from_rotvec(rotvec).as_matrix()))
    )


def assert_matches_scipy(a, b):
    expected = [scipy_iou(a[i], b[i]) for i in range(len(a))]
    np.testing.assert_allclose(box_iou(a, b), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (box((0.5, 0.5, 0)), 1 / 7),
        (box(), 1),
        (box((1, 0, 0)), 0),
        (box((1, 1, 1)), 0),
        (box((9, 0, 0)), 0),
        (box(dims=(0.5, 0.5, 0.5)), 1 / 8),
        (box((0.25, 0, 0), (0.5, 1, 1)), 1 / 2),
        (box(rotvec=(0, np.pi / 4, 0)), 2**-0.5),
    ],
)
def test_known_overlaps(other, expected):
    assert box_iou(box(), other) == pytest.approx(expected, abs=1e-7)
    assert box_iou(other, box()) == pytest.approx(expected, abs=1e-7)


def test_random_pairs():
    assert_matches_scipy(random_boxes(200, 0, spread=0.3), random_boxes(200, 1, spread=0.3))


def test_boxes_on_one_floor():
    a, rng = random_boxes(100, 2), np.random.default_rng(0)
    turn = rotvec_to_matrix(torch.from_numpy(rng.normal(size=(100, 1)) * [0, 1, 0]))
    slide = (a.R @ torch.from_numpy(rng.normal(size=(100, 3)) * [0.2, 0, 0.2])[..., None])[..., 0]
    assert_matches_scipy(a, Boxes(a.center + slide, a.dims, a.R @ turn))


@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-8, 1e-9, 1e-12, 0])
def test_nearly_parallel_faces(gap):
    a, rng = random_boxes(60, 3), np.random.default_rng(1)
    turn = rotvec_to_matrix(torch.from_numpy(gap * rng.normal(size=(60, 3))))
    slide = torch.from_numpy(rng.integers(-1, 2, (60, 3)) / 2)
    b = Boxes(a.center + (a.R @ (slide * a.dims)[..., None])[..., 0], a.dims, a.R @ turn)
    if gap > 1e-7:
        assert_matches_scipy(a, b)
    else:
        shared = (1 - slide.abs()).prod(-1)
        np.testing.assert_allclose(box_iou(a, b), shared / (2 - shared), atol=1e-6, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_box_is_itself_under_any_labels_40_km_away(dtype):
    a = random_boxes(240, 4)
    a = Boxes(a.center + 40_000, a.dims, a.R).to(dtype)
    iou = box_iou(a, a.relabel(torch.arange(240) % 24))
    assert iou.max() <= 1
    assert iou.min() > 1 - 1e-6


def test_leading_axes_and_nan():
    a = random_boxes(6, 5).map(lambda part: part.unflatten(0, (2, 3)))
    b = a.map(torch.clone)
    b.center[1, 2] = torch.nan
    assert box_iou(a, b).isnan().tolist() == [[False] * 3, [False, False, True]]
