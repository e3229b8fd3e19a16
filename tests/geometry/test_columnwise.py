import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from trackb.geometry import columnwise
from trackb.geometry.columnwise import COLUMNS, to_columns
from trackb.geometry.pose import Pose


def quaternions(rotations):
    return to_columns(torch.tensor(rotations.as_quat(scalar_first=True)))


@pytest.mark.parametrize("count", [1, 3, 4, 50])  # three and four could be mistaken for the components
def test_columns_agree_with_scipy(count):
    a, b = Rotation.random(count, rng=0), Rotation.random(count, rng=1)
    v = np.random.default_rng(2).normal(size=(count, 3))
    R = columnwise.quaternion_to_matrix(columnwise.quaternion_product(quaternions(a), quaternions(b)))
    np.testing.assert_allclose(R.permute(2, 0, 1), (a * b).as_matrix(), atol=1e-12)
    np.testing.assert_allclose(columnwise.rotate(R, torch.tensor(v.T)).T, (a * b).apply(v), atol=1e-12)
    np.testing.assert_allclose(columnwise.rotate_back(R, torch.tensor(v.T)).T, (a * b).inv().apply(v), atol=1e-12)
    np.testing.assert_allclose(columnwise.quaternion_angle(quaternions(a)), a.magnitude(), atol=1e-12)
    for q, expected in (
        (columnwise.matrix_to_quaternion(R, squarings=2), a * b),
        (columnwise.rotvec_to_quaternion(torch.tensor(v.T)), Rotation.from_rotvec(v)),
        (columnwise.quaternion_inverse(quaternions(a)), a.inv()),
    ):
        assert Rotation.from_quat(q.T, scalar_first=True).approx_equal(expected).all()


@pytest.mark.parametrize("count", [1, 3, 4, 50])
def test_poses_are_relabelled_alike_as_rows_and_as_columns(count):
    box_repr = torch.randn(2, count, 12, generator=torch.Generator().manual_seed(count), dtype=torch.float64)
    (a, b), (c, d) = map(Pose.from_repr, box_repr), (Pose.from_repr(x.T, COLUMNS) for x in box_repr)
    expected, got = a.relabel(a.nearest_labelling(b)), c.relabel(c.nearest_labelling(d)).to_rows([count])
    torch.testing.assert_close(vars(got), vars(expected))
