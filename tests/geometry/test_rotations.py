import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.oracles import FLIPS, RELABELLINGS, least_angle, random_boxes
from trackb.geometry import labellings
from trackb.geometry import rotations as r
from trackb.geometry.boxes import Boxes, invert_transform, rigid_transform
from trackb.geometry.pose import Pose
from trackb.geometry.precision import full_precision


def sample(angle, seed=0, count=60):
    rng = np.random.default_rng(seed)
    if angle is None:
        return Rotation.random(count, rng)
    axes = rng.normal(size=(count, 3))
    return Rotation.from_rotvec(angle * axes / np.linalg.norm(axes, axis=1, keepdims=True))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 3e-6)])
@pytest.mark.parametrize("angle", [None, 0, 1e-7, 1e-3, np.pi - 1e-4])
def test_conversions_agree_with_scipy(angle, dtype, tolerance):
    a, b = sample(angle), sample(None, 1)
    A, B, rotvec = (
        torch.tensor(x, dtype=dtype).unflatten(0, (3, 20)) for x in (a.as_matrix(), b.as_matrix(), a.as_rotvec())
    )
    qa, qb = r.matrix_to_quaternion(A), r.matrix_to_quaternion(B)
    for got, expected in [
        (r.matrix_to_rotvec(A), a.as_rotvec()),
        (r.rotvec_to_matrix(rotvec), a.as_matrix()),
        (r.quaternion_to_matrix(r.quaternion_product(qa, r.quaternion_inverse(qb))), (a * b.inv()).as_matrix()),
        (r.angle_between(B, B @ A), a.magnitude()),
        (r.rot6d_to_matrix(r.matrix_to_rot6d(A)), a.as_matrix()),
    ]:
        np.testing.assert_allclose(got.flatten(0, 1), expected, atol=tolerance, rtol=0)


def test_conventions():
    about_z = torch.tensor([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
    torch.testing.assert_close(r.matrix_to_quaternion(about_z), torch.tensor([0.5**0.5, 0, 0, 0.5**0.5]))
    assert r.matrix_to_rot6d(about_z).tolist() == [0, -1, 0, 1, 0, 0]
    torch.testing.assert_close(r.rot6d_to_matrix(torch.tensor([0.0, -3, 0, 2, 5, 0])), about_z)


@pytest.mark.parametrize("diagonal", [(1.0, 1, 1), (1.0, -1, -1)])
def test_the_angle_has_a_finite_gradient_at_zero_and_pi(diagonal):
    R = torch.diag(torch.tensor(diagonal)).requires_grad_()
    r.angle_between(R, torch.eye(3)).backward()
    assert R.grad.isfinite().all()


def test_a_mean_of_matrices_projects_as_scipy_does():
    cluster = sample(None, 2, 1) * sample(0.7, 3, 12)
    q = r.matrix_to_quaternion(torch.tensor(cluster.as_matrix().mean(0)), squarings=4)
    np.testing.assert_allclose(r.quaternion_to_matrix(q), cluster.mean().as_matrix(), atol=1e-9)


def test_a_mean_that_nearly_cancels_still_gives_a_rotation():
    q = r.matrix_to_quaternion(1e-3 * random_boxes(9, 0).R, squarings=5)
    np.testing.assert_allclose(q.norm(dim=-1), 1)


def test_slerp_takes_the_short_way_across_180_degrees():
    a, b = (r.rotvec_to_quaternion(torch.tensor([0, np.radians(x), 0])) for x in (179, -179))
    assert r.quaternion_angle(r.slerp(a, b, torch.tensor([0.5]))).rad2deg() == pytest.approx(180)


def test_geometry_is_exact_inside_autocast():
    R = random_boxes(20, 0).R.float()
    with torch.autocast("cpu", torch.bfloat16), full_precision(R.device):
        assert r.angle_between(R, R).max() < 1e-6


@pytest.mark.parametrize("g", range(24))
def test_a_labelling_keeps_the_box(g):
    boxes, g = random_boxes(5, g), torch.tensor(g)
    renamed = boxes.relabel(g)
    assert torch.cdist(boxes.corners(), renamed.corners()).amin(-1).max() < 1e-6
    torch.testing.assert_close(renamed.relabel(labellings.INVERSE[g]).R, boxes.R)
    torch.testing.assert_close(renamed.relabel(torch.tensor(13)).R, boxes.relabel(labellings.COMPOSE[g, 13]).R)
    torch.testing.assert_close(Pose.from_boxes(boxes).relabel(g).to_boxes().to_repr(), renamed.to_repr())


@pytest.mark.parametrize(("symmetries", "turns"), [(labellings.FLIPS, FLIPS), (labellings.ALL, RELABELLINGS)])
def test_the_nearest_labelling_is_the_best_of_all(symmetries, turns):
    a, b = random_boxes(100, 0), random_boxes(100, 1)
    np.testing.assert_allclose(r.angle_between(a.labelled_like(b.R, symmetries).R, b.R), least_angle(a.R, b.R, turns))


def test_box_repr_and_rigid_transforms_round_trip():
    boxes, camera = random_boxes(9, 0), random_boxes(9, 1)
    T = rigid_transform(camera.R, camera.center)
    torch.testing.assert_close(invert_transform(T), torch.linalg.inv(T))
    back = Boxes.from_repr(boxes.transform(T).to_repr()).transform(invert_transform(T))
    torch.testing.assert_close(back.corners(), boxes.corners())
