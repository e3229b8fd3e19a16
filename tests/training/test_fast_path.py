"""The fast path must give the plain path's loss and gradients."""

from types import SimpleNamespace

import pytest
import torch

from tests.builders import config_for, lively
from trackb.models.base import build_model
from trackb.training.augment import DRAWS
from trackb.training.datamodule import TrackDataModule
from trackb.training.graphs import GraphedLoss, _Captured
from trackb.training.module import SmootherModule

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def set_up(name, corpus, device):
    config = config_for(name, corpus, "--data.batch_frames=512")
    data = TrackDataModule(config.data, 0, config.model.window)
    model = lively(build_model(config.model, config.data.prior)).train().to(device)
    data.prepare = model.prepare
    batches = [step.batch for step in data.steps(0, torch.device(device))][:3]
    return SmootherModule(model, config, data.frames), [
        (x, torch.rand(*x.track.shape, DRAWS, device=device)) for x in batches
    ]


def gradient(module, loss):
    module.zero_grad()
    (0.5 * loss).backward()
    return torch.cat([parameter.grad.flatten() for parameter in module.parameters()])


class Recomputed(GraphedLoss):
    """For a CPU: the same fixed buffers, with a replay that computes again."""

    def _capture(self, batch, draws):
        batch, draws = batch.map(torch.clone), draws.clone()
        outputs = self._terms_and_gradient(batch, draws)

        def replay():
            for static, new in zip(outputs, self._terms_and_gradient(batch, draws)):
                static.copy_(new)

        return _Captured(SimpleNamespace(replay=replay), [*batch.tensors().values(), draws], *outputs)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["both", "reference"])
def test_replay_matches_eager_as_batches_and_weights_change(name, device, corpus):
    module, batches = set_up(name, corpus, device)
    graphed = (GraphedLoss if device == "cuda" else Recomputed)(module.model, module.objective)
    for batch, draws in batches * 2:
        plain = module.objective(module.model, batch, draws).sum()
        expected = gradient(module, plain)
        loss, _ = graphed(batch, draws)
        torch.testing.assert_close(loss, plain, rtol=1e-4, atol=0)
        assert (gradient(module, loss) - expected).norm() < 2e-3 * expected.norm()
        with torch.no_grad():
            for parameter in module.parameters():
                parameter += 1e-3 * torch.randn_like(parameter)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["both", "reference"])
def test_bf16_is_close_to_float32(name, device, corpus):
    module, ((batch, draws), *_) = set_up(name, corpus, device)
    plain = module.objective(module.model, batch, draws).sum()
    expected = gradient(module, plain)
    module.model.bf16 = True
    loss = module.objective(module.model, batch, draws).sum()
    assert loss != plain
    torch.testing.assert_close(loss, plain, rtol=5e-3, atol=0)
    assert torch.cosine_similarity(gradient(module, loss), expected, 0) > 0.99
