"""The optimiser against torch's own, the anchor, and the schedule."""

import copy
import math

import pytest
import torch
from torch import nn

from trackb.config import OptimizerConfig
from trackb.training.optimizer import AMPLE_FRAMES, Optimizer
from trackb.training.schedule import MAX_WARMUP_STEPS, rate_factor


@pytest.fixture
def model():
    torch.manual_seed(0)
    blocks = nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 8), nn.Linear(8, 16))
    model = nn.ModuleDict({"blocks": blocks, "head": nn.Linear(16, 2)})
    model.bf16 = False
    return model


def give_gradients(model, seed):
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.parameters():
        parameter.grad = torch.randn(parameter.shape, generator=generator)


def test_without_muon_it_is_clipped_adamw_that_decays_only_matrices(model):
    twin = copy.deepcopy(model)
    ours = Optimizer(model, OptimizerConfig(lr=0.005, muon_lr=0, weight_decay=0.5, anchor=0, clip=0.1), 1000, 2.0)
    groups = [{"params": [p], "weight_decay": 0.5 * (p.ndim > 1)} for p in twin.parameters()]
    theirs = torch.optim.AdamW(groups, 0.01, betas=(0.9, 0.98))
    for step in range(4):
        for network in (model, twin):
            give_gradients(network, step)
            network["head"].weight.grad *= 10**step  # so that clipping matters
        nn.utils.clip_grad_norm_(twin.parameters(), 0.1)
        ours.step(), theirs.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("bf16", [False, True])
def test_the_blocks_matrices_move_as_under_torchs_muon(model, bf16):
    model.bf16 = bf16
    twin, first = copy.deepcopy(model), copy.deepcopy(model)
    ours = Optimizer(model, OptimizerConfig(muon_lr=0.01, weight_decay=0.5, anchor=0, clip=1e9), 1000)
    theirs = torch.optim.Muon([layer.weight for layer in twin["blocks"]], 0.01, weight_decay=0.5, momentum=0.9)
    for step in range(3):
        give_gradients(model, step), give_gradients(twin, step)
        ours.step(), theirs.step()
    for new, expected, old in zip(model["blocks"], twin["blocks"], first["blocks"]):
        assert (new.weight - expected.weight).norm() < 0.05 * (expected.weight - old.weight).norm()  # theirs is bf16


@pytest.mark.parametrize(("frames", "rate", "pull"), [(0, 1, 0.2), (AMPLE_FRAMES // 2, 0.5, 0.05), (10**6, 1, 0)])
def test_the_anchor_follows_the_rate_fades_with_the_corpus_and_survives_a_resume(model, frames, rate, pull):
    config, first = OptimizerConfig(weight_decay=0, anchor=0.2), model["head"].weight.detach().clone()
    stored = Optimizer(model, config, frames).state_dict()
    for parameter in model.parameters():
        parameter.data += 1
        parameter.grad = torch.zeros_like(parameter)
    optimizer = Optimizer(model, config, frames)
    optimizer.load_state_dict(stored)
    optimizer.param_groups[0]["lr"] *= rate
    optimizer.step()
    torch.testing.assert_close(model["head"].weight, first + 1 - pull)


@pytest.mark.parametrize("total", [1, 2, 100, 10**6, math.inf])
def test_the_rate_is_positive_throughout_a_run_of_any_length_and_never_negative(total):
    factors = [rate_factor(done, total, 0.04) for done in range(int(min(total, 2000)))]
    peak = factors.index(max(factors))
    assert min(factors) > 0 and 0.5 < factors[peak] <= 1 and peak <= min(0.04 * total, MAX_WARMUP_STEPS)
    assert factors[: peak + 1] == sorted(factors[: peak + 1]) and factors[peak:] == sorted(factors[peak:])[::-1]
    if total < math.inf:
        assert rate_factor(total - 1, total, 0.04) < 0.6 / total and rate_factor(total + 5, total, 0.04) == 0


def test_the_anchor_fades_with_the_number_of_videos():
    model, config = torch.nn.Linear(2, 2), OptimizerConfig(anchor=0.2, anchor_videos=10)
    assert [Optimizer(model, config, 0, videos=n).anchor for n in (3, 10, 20)] == pytest.approx([0.2, 0.2, 0.05])


def weights_along(model, optimizer, steps, total):
    seen = []
    for step in steps:
        give_gradients(model, step)
        optimizer.progress = (step + 1) / total
        optimizer.step()
        seen.append(model["head"].weight.detach().clone())
    return torch.stack(seen)


@pytest.mark.parametrize(("frames", "counted"), [(10**6, 4), (AMPLE_FRAMES // 2, 6), (0, 8)])
def test_a_run_ends_on_the_mean_of_its_last_steps_and_of_more_on_a_small_corpus(model, frames, counted):
    twin = copy.deepcopy(model)
    plain = weights_along(twin, Optimizer(twin, OptimizerConfig(), frames), range(8), 8)
    averaged = weights_along(model, Optimizer(model, OptimizerConfig(average=0.5), frames), range(8), 8)
    assert torch.equal(averaged[:-1], plain[:-1])
    torch.testing.assert_close(averaged[-1], plain[-counted:].mean(0))


def test_a_lengthened_run_forgets_the_steps_that_are_now_early(model):
    first = Optimizer(model, OptimizerConfig(average=0.5), 10**6)
    weights_along(model, first, range(4), 4)
    twin, ends = copy.deepcopy(model), []
    for network, share in ((model, 0.5), (twin, 0)):
        optimizer = Optimizer(network, OptimizerConfig(average=share), 10**6)
        optimizer.load_state_dict(copy.deepcopy(first.state_dict()))
        ends.append(weights_along(network, optimizer, range(4, 12), 12))
    torch.testing.assert_close(ends[0][-1], ends[1][-6:].mean(0))
