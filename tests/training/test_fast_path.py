"""The fast path must give the plain path's loss, gradients and weights."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.builders import config_for, lively
from tests.training.small import quiet_trainer, small_data, small_module
from trackb.training.augment import DRAWS
from trackb.training.graphs import GraphedLoss, Recorder
from trackb.training.module import SmootherModule

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


class Tape(TorchDispatchMode):
    """A CPU's stand-in for a CUDA graph. It too runs no Python again, and keeps the tensors and numbers that it saw."""

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten._local_scalar_dense.default or "nonzero" in str(operation):
            raise RuntimeError("operation not permitted when stream is capturing")
        for argument, value in zip(operation._schema.arguments, args):
            if argument.alias_info is not None and argument.alias_info.is_write:
                self.overwritten += [(x, x.clone()) for x in tree_leaves(value)]
        outputs = operation(*args, **kwargs or {})
        self.calls.append((operation, args, kwargs or {}, outputs))
        return outputs

    def capture_begin(self, *pool, **options):
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        for tensor, before in reversed(self.overwritten):  # a capture runs nothing
            tensor.data.copy_(before)

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operation, args, kwargs, outputs in self.calls:
                if not operation.is_view:
                    args, kwargs = tree_map_only(torch.Tensor, lambda x: x.data, (args, kwargs))
                    for fixed, new in zip(tree_leaves(outputs), tree_leaves(operation(*args, **kwargs))):
                        if isinstance(fixed, torch.Tensor) and fixed.data_ptr() != new.data_ptr():
                            fixed.data.copy_(new)


@pytest.fixture
def graphs_on(device, monkeypatch):
    """The device, on which `Recorder` now works."""
    if device == "cpu":
        stream = SimpleNamespace(wait_stream=lambda other: None, synchronize=lambda: None)
        stand_ins = {"CUDAGraph": Tape, "stream": nullcontext, "graph_pool_handle": object}
        for name, value in (stand_ins | {"Stream": lambda: stream, "current_stream": lambda: stream}).items():
            monkeypatch.setattr(torch.cuda, name, value)
    return device


def set_up(name, corpus, device):
    config = config_for(name, corpus)
    module, data = SmootherModule.from_config(config), small_data(corpus, prior=config.data.prior)
    module.adapt(data)
    data.attach(lively(module.model).train().to(device))
    batches = list(data.train_dataloader())[:3]
    return module, [(x, torch.rand(*x.track.shape, DRAWS, device=device)) for x in batches]


def gradient(module, loss):
    module.zero_grad()
    (0.5 * loss).backward()
    return torch.cat([parameter.grad.flatten() for parameter in module.parameters()])


@pytest.mark.filterwarnings("error:Training without a CUDA graph")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["both", "reference"])
def test_replay_matches_eager_as_batches_and_weights_change(name, graphs_on, corpus):
    module, batches = set_up(name, corpus, graphs_on)
    graphed = GraphedLoss(module.model, module.objective, Recorder())
    for batch, draws in [*batches, batches[0]]:
        plain = module.objective(module.model, batch, draws).sum()
        expected = gradient(module, plain)
        loss, _ = graphed(batch, draws)
        torch.testing.assert_close(loss, plain, rtol=1e-4, atol=0)
        assert (gradient(module, loss) - expected).norm() < 2e-3 * expected.norm()
        with torch.no_grad():
            for parameter in module.parameters():
                parameter += 1e-3 * torch.randn_like(parameter)


@pytest.mark.filterwarnings("error:Training without a CUDA graph")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{}, {"accumulate_grad_batches": 2, "gradient_clip_val": 0.1}])
def test_a_run_under_graphs_ends_on_the_plain_runs_weights(graphs_on, options, corpus, monkeypatch):
    moves = []
    for recorder in (None, Recorder):
        monkeypatch.setattr(SmootherModule, "recorder", lambda self, kind=recorder: kind and kind())
        module, data = small_module(bf16=False), small_data(corpus)
        module.adapt(data)
        first = torch.nn.utils.parameters_to_vector(lively(module.model).parameters())
        trainer = quiet_trainer(accelerator=graphs_on, devices=1, max_steps=4, limit_val_batches=0, **options)
        trainer.fit(module, data)
        moves.append(torch.nn.utils.parameters_to_vector(module.parameters()) - first)
    assert trainer.optimizers[0]._replay.__name__ == "replay"
    assert (moves[1] - moves[0]).norm() < 0.02 * moves[0].norm()


@pytest.mark.parametrize("device", DEVICES[:1])
def test_what_cannot_be_captured_runs_plainly(graphs_on):
    count = torch.zeros(())
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        replay = Recorder().record(lambda: count.add_(1).item())
    assert [replay(), replay()] == [2, 3]


@pytest.mark.parametrize(
    ("fast", "options", "used"),
    [(True, {}, True), (True, {"precision": "bf16-mixed", "strategy": "ddp"}, True), (False, {}, False)],
)
def test_graphs_are_the_default_on_a_gpu(fast, options, used):
    module = small_module(fast=fast)
    module.trainer = quiet_trainer(**options)
    assert module.recorder() is None
    module._device = torch.device("cuda", 0)
    assert (module.recorder() is not None) == used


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
