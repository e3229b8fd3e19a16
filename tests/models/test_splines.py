import numpy as np
import pytest
import torch
from scipy.linalg import solve

from tests.builders import clean_motion, tracks_of
from trackb.batching.layout import pack
from trackb.batching.packing import Packer
from trackb.models import banded
from trackb.models.smoothing_spline import LONG_HOLE, SmoothingSpline
from trackb.models.timeline import Timeline


def one_row(*tracks):
    """The tracks end to end in one row of a batch."""
    packer = Packer(tracks_of(*tracks), torch.device("cpu"))
    rng = np.random.default_rng(0)
    batch = next(packer.batches(pack(packer.clock.tiled(256, rng), 256, rng))).batch
    assert batch.mask[0].sum() == sum(len(track["center"]) for track in tracks)
    return batch.map(lambda x: x[:1])


def least_squares(t, y, w, r, mu, lam):
    """The spline's objective written out, as one dense system."""
    n, h = len(t), np.diff(t)
    slope = np.diff(np.eye(n), axis=0) / h[:, None]
    covered = (h[:-1] + h[1:]) / 2
    bend = np.diff(slope, axis=0) / covered[:, None]
    A = np.diag(w + r) + slope.T * (mu[1:] * h) @ slope + bend.T * (lam[1:-1] * covered) @ bend
    return solve(A, w[:, None] * y)


@pytest.mark.parametrize("seed", range(3))
def test_the_fit_minimises_its_objective_on_each_track_alone(seed):
    rng = np.random.default_rng(seed)
    batch = one_row(*(clean_motion(n) | {"timestamps_ns": rng.integers(3e7, 3e8, n).cumsum()} for n in (41, 17, 3)))
    timeline, cells = Timeline(batch), batch.track.numel()
    y = torch.tensor(rng.normal(size=(1, 3, cells)))
    w, r, mu, lam = (torch.tensor(np.exp(rng.normal(mean, 2, (1, cells)))) for mean in (0, -3, 0, 4))
    fitted = SmoothingSpline(timeline).fit(y, w, mu, lam, r)
    for track in range(3):
        here = batch.track[0] == track
        given = (x[0][..., here].double().numpy().T for x in (timeline.time, y, w, r, mu, lam))
        np.testing.assert_allclose(fitted[0][:, here].T, least_squares(*given), atol=1e-5)


def test_nothing_is_averaged_across_a_long_hole():
    track = clean_motion(40)
    track["timestamps_ns"][20:] += LONG_HOLE * 10**8
    batch = one_row(track)
    y, one = (torch.arange(batch.track.shape[1]) >= 20).float()[None, None], torch.ones(batch.track.shape)
    torch.testing.assert_close(SmoothingSpline(Timeline(batch)).fit(y, one, 1e3 * one, 1e6 * one), y, atol=1e-5, rtol=0)


def spline_system(frames, span, seed=0):
    rng = np.random.default_rng(seed)
    bend = np.diff(np.eye(frames), 2, axis=0)
    A = np.diag(np.exp(rng.normal(size=frames))) + span**4 * bend.T @ bend
    bands = np.stack([np.r_[np.diag(A, -k), np.zeros(k)] for k in range(3)])
    return A, torch.tensor(bands[None, :, None]), torch.tensor(rng.normal(size=(1, 2, 1, frames)))


@pytest.mark.parametrize(("frames", "span"), [(4, 1), (50, 0.1), (300, 20), (1024, 200)])
def test_each_solver_agrees_with_a_dense_solve(frames, span):
    systems = [spline_system(frames, span, seed) for seed in range(4)]
    expected = np.stack([np.linalg.solve(A, rhs[0, :, 0].numpy().T).T for A, _, rhs in systems])
    # Two groups of two rows.
    bands, rhs = (
        torch.cat([x[part] for x in systems])[:, :, 0].unflatten(0, (2, 2)).transpose(1, 2) for part in (1, 2)
    )
    with banded.in_bulk():
        by_loop = banded.solve(bands, rhs)
    for x in (by_loop, banded.solve(bands, rhs), banded.cyclic_reduction(bands, rhs, frames)):
        np.testing.assert_allclose(x.transpose(1, 2).flatten(0, 1), expected, atol=1e-5)


@pytest.mark.parametrize("bulk", [False, True])
def test_the_solve_has_the_right_gradient(bulk):
    _, bands, rhs = spline_system(8, 2)
    inside = (bands != 0).double()
    with banded.in_bulk(bulk):
        assert torch.autograd.gradcheck(
            lambda a, b: banded.solve(a * inside, b), (bands.requires_grad_(), rhs.requires_grad_())
        )


def test_slow_controls_spread_within_their_own_track_only():
    batch = one_row(clean_motion(41), clean_motion(17), clean_motion(3))
    spread = Timeline(batch).spread(batch.track[0, ::4, None].float())
    torch.testing.assert_close(spread[batch.mask], batch.track[batch.mask].float())
