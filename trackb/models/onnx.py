"""A model's forward pass as an ONNX graph with dynamic batch and length, and that graph as a stand-in for it."""

import io
import json
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.onnx.symbolic_helper import parse_args

from trackb.atomic import staged
from trackb.batching.batch import STRIDE, Batch
from trackb.config import ModelConfig
from trackb.errors import InputError
from trackb.geometry.boxes import Boxes
from trackb.geometry.pose import Pose
from trackb.models import banded
from trackb.models.base import Prediction, TrackModel, build_model
from trackb.models.checkpoint import describe
from trackb.models.inference import Inference
from trackb.tracks.tracks import Tracks

_METADATA, _TRAINED_ON = "trackb", "trackb.trained_on"
_DOMAIN, _SOLVE = "trackb", "SolveBanded"  # a function that the file itself defines
OPSET = 18
EXACT_FRAMES = 4096  # frames farther apart, at twenty times the longest span, do not affect one another


def _outputs(prediction: Prediction) -> dict[str, Tensor]:
    pose = prediction.pose
    named = {
        "center": pose.center, "log_dims": pose.log_dims, "quaternion": pose.q,
        "log_bounds": prediction.log_bounds, "order_logits": prediction.order_logits,
    }  # fmt: skip
    return {name: value for name, value in named.items() if value is not None}


class _Flat(nn.Module):
    """The model with a tensor for each field of a batch, of any length."""

    def __init__(self, model: TrackModel, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        rows, length = inputs[0].shape[:2]
        inputs = tuple(x.expand(rows, length, *x.shape[2:]) for x in inputs)  # an optional one may be a single cell
        index = torch.arange((length // STRIDE + 2) * STRIDE)  # two tokens or more, or export would fix the length
        real, source = index < length, index.clamp_max(length - 1)
        fields = {
            name: x[:, source] & real if x.dtype == torch.bool else x[:, source] for name, x in zip(self.names, inputs)
        }
        fields["track"] = fields["track"].where(real, -1)
        outputs = _outputs(self.model(Batch(**fields)))
        return tuple(x[:, torch.arange(length)] for x in outputs.values())


class _Solver(nn.Module):
    def forward(self, bands: Tensor, rhs: Tensor) -> Tensor:
        return banded.cyclic_reduction(bands, rhs, EXACT_FRAMES)


def _example(model: TrackModel) -> Batch:
    """Two rows, with every field that the model might read. Its numbers do not matter."""
    frames, shapes = 24, Boxes(torch.tensor([0.0, 0, 5]), torch.ones(3), torch.eye(3))
    boxes, stamps = shapes.map(lambda x: x.expand(2 * frames, *x.shape)), torch.arange(frames).repeat(2) * 10**8
    known = torch.ones(2 * frames, dtype=torch.bool)
    tracks = Tracks(["", ""], ["a", "b"], ["", ""], torch.tensor([frames] * 2), stamps, known, boxes, boxes, known)
    return next(iter(Inference(model, tracks).batches())).batch


def _require(*modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError("ONNX needs libraries that are not installed. Run: pip install 'trackb[onnx]'")


def _of_any_shape(value: Any, like: Any, rank: int) -> Any:
    """Where the exporter cannot infer a shape, it would otherwise fix the example's."""
    return value.setType(like.type().with_sizes([None] * rank))


def _solve(graph: Any, bands: Any, rhs: Any, in_bulk: Any) -> Any:
    return _of_any_shape(graph.op(f"{_DOMAIN}::{_SOLVE}", bands, rhs), rhs, rhs.type().dim())


def _transposed(graph: Any, x: Any) -> Any:
    *leading, rows, columns = range(x.type().dim())
    return graph.op("Transpose", x, perm_i=[*leading, columns, rows])


@parse_args("v", "i", "v")
def _unflattened(graph: Any, x: Any, axis: int, sizes: Any) -> Any:
    """Into two axes."""
    axis %= x.type().dim()
    shape = graph.op(
        "Concat", graph.op("Shape", x, end_i=axis), sizes, graph.op("Shape", x, start_i=axis + 1), axis_i=0
    )
    return _of_any_shape(graph.op("Reshape", x, shape), x, x.type().dim() + 1)


def _traced(module: nn.Module, inputs: dict[str, Tensor], outputs: list[str], axes: dict[int, str]) -> Any:
    """By the tracing exporter, which takes seconds where the one built on `torch.export` takes a minute."""
    import onnx

    buffer = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(), tuple(inputs.values()), cast(Any, buffer), input_names=list(inputs), output_names=outputs,
            dynamic_axes=dict.fromkeys([*inputs, *outputs], axes), opset_version=OPSET, dynamo=False,
        )  # fmt: skip
    return onnx.load_from_string(buffer.getvalue())


def _give_defaults(exported: Any, example: Batch) -> None:
    """Make the Kalman box optional: by default it is one cell, which is not valid."""
    from onnx.numpy_helper import from_array

    defaults = {"kalman": example.noisy[:1, :1], "kalman_valid": torch.zeros(1, 1, dtype=torch.bool)}
    for entry in exported.graph.input:
        if entry.name in defaults:
            exported.graph.initializer.append(from_array(defaults[entry.name].numpy(), entry.name))
            for axis in entry.type.tensor_type.shape.dim[:2]:
                axis.dim_param += "_or_one"


def export_onnx(model: TrackModel, path: Path, optional_kalman: bool = False) -> None:
    """Write the graph, with what `load_onnx` needs in its metadata."""
    _require("onnx")
    import onnx

    translations: dict[str, Any] = {banded.OPERATOR: _solve, "aten::mT": _transposed, "aten::unflatten": _unflattened}
    for name, translation in translations.items():
        torch.onnx.register_custom_op_symbolic(name, translation, OPSET)
    example = _example(model.eval())
    inputs = {name: x.clone() for name, x in example.tensors().items()}
    with torch.no_grad():
        outputs = list(_outputs(model(example)))
    exported = _traced(_Flat(model, list(inputs)), inputs, outputs, {0: "batch", 1: "length"})
    if any(node.domain == _DOMAIN for node in exported.graph.node):
        system = {name: torch.ones(2, 3, 2, 4, dtype=torch.float64) for name in ("bands", "rhs")}
        solver = _traced(_Solver(), system, ["x"], dict(enumerate(["groups", "channels", "batch", "length"])))
        exported.functions.append(
            onnx.helper.make_function(_DOMAIN, _SOLVE, list(system), ["x"], solver.graph.node, solver.opset_import)
        )
    if optional_kalman:
        _give_defaults(exported, example)
    recipe = {"model": describe(model)["model"], "log_calibration": model.log_calibration.tolist()}
    exported.metadata_props.add(key=_TRAINED_ON, value=json.dumps(sorted(model.trained_on)))
    exported.metadata_props.add(key=_METADATA, value=json.dumps(recipe))
    with staged(path) as draft:
        draft.write_bytes(exported.SerializeToString())


def load_onnx(path: Path, symmetric: bool | None = None) -> tuple[TrackModel, Callable[[Batch], Prediction]]:
    """A model that only prepares tracks, and the graph that stands in for its forward pass."""
    _require("onnxruntime")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # it warns that optional inputs cannot be folded away
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        metadata = session.get_modelmeta().custom_metadata_map
        stored = json.loads(metadata[_METADATA])
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise InputError(f"{path} is missing, damaged or not from trackb. Make it with `trackb export`.") from error
    recipe = stored["model"]
    if symmetric not in (None, recipe["symmetric"]):
        raise InputError(f"{path} was exported with symmetric={recipe['symmetric']}. Load the checkpoint instead.")
    model = build_model(ModelConfig(**recipe["config"]), recipe["prior"], recipe["symmetric"], recipe["vocabulary"])
    model.log_calibration.copy_(torch.tensor(stored["log_calibration"]))
    model.rts, model.trained_on = recipe.get("rts"), set(json.loads(metadata.get(_TRAINED_ON, "[]")))

    wanted = [*session.get_inputs(), *session.get_overridable_initializers()]

    def forward(batch: Batch) -> Prediction:
        # For input with no Kalman box, one that is nowhere valid; for tracks that are alone, a slot for each cell.
        given = {"kalman": batch.noisy, "kalman_valid": torch.zeros_like(batch.measured)}
        given |= {"slot": torch.arange(batch.track.numel()).view_as(batch.track)} | batch.tensors()
        values = session.run(None, {entry.name: given[entry.name].numpy() for entry in wanted})
        out = {entry.name: torch.from_numpy(value) for entry, value in zip(session.get_outputs(), values)}
        pose = Pose(out["center"], out["log_dims"], out["quaternion"])
        return Prediction(pose, [], out.get("log_bounds"), out.get("order_logits"))

    return model, forward
