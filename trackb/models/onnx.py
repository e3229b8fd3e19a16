"""A model's forward pass as an ONNX graph with dynamic batch and length, and that graph as a stand-in for it."""

import json
import logging
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from trackb.atomic import staged
from trackb.batching.batch import STRIDE, Batch
from trackb.config import ModelConfig
from trackb.errors import InputError
from trackb.geometry.pose import Pose
from trackb.models.base import Prediction, TrackModel, build_model
from trackb.models.checkpoint import describe
from trackb.models.inference import Inference

_METADATA = "trackb"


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
        length = inputs[0].shape[1]
        index = torch.arange((length // STRIDE + 2) * STRIDE)  # two tokens or more, or export would fix the length
        real, source = index < length, index.clamp_max(length - 1)
        fields = {
            name: x[:, source] & real if x.dtype == torch.bool else x[:, source] for name, x in zip(self.names, inputs)
        }
        fields["track"] = fields["track"].where(real, -1)
        outputs = _outputs(self.model(Batch(**fields)))
        return tuple(x[:, torch.arange(length)] for x in outputs.values())


def _example(model: TrackModel) -> Batch:
    from trackb.simulation.corpora import simulate

    return next(iter(Inference(model, simulate("indoor", 0, range(3))).batches())).batch


def export_onnx(model: TrackModel, path: Path) -> None:
    """Write the graph, with what `load_onnx` needs in its metadata."""
    example = _example(model.eval())
    inputs, axes = example.tensors(), {0: torch.export.Dim("batch"), 1: torch.export.Dim("length")}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _Flat(model, list(inputs)).eval(),
            tuple(x.clone() for x in inputs.values()),
            input_names=list(inputs),
            output_names=list(_outputs(model(example))),
            dynamic_shapes=((axes,) * len(inputs),),
            verbose=False,
            optimize=False,  # slow, and onnxruntime optimises the graph as it loads
        )
    assert program is not None
    recipe = {"model": describe(model)["model"]} | {"log_calibration": model.log_calibration.tolist()}
    program.model.metadata_props[_METADATA] = json.dumps(recipe)
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the exporting machine's paths
    with staged(path) as draft:
        program.save(draft, external_data=False)


def load_onnx(path: Path, symmetric: bool | None = None) -> tuple[TrackModel, Callable[[Batch], Prediction]]:
    """A model that only prepares tracks, and the graph that stands in for its forward pass."""
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        stored = json.loads(session.get_modelmeta().custom_metadata_map[_METADATA])
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise InputError(f"{path} is missing, damaged or not from trackb. Make it with `trackb export`.") from error
    recipe = stored["model"]
    if symmetric not in (None, recipe["symmetric"]):
        raise InputError(f"{path} was exported with symmetric={recipe['symmetric']}. Load the checkpoint instead.")
    model = build_model(ModelConfig(**recipe["config"]), recipe["prior"], recipe["symmetric"], recipe["vocabulary"])
    model.log_calibration.copy_(torch.tensor(stored["log_calibration"]))

    def forward(batch: Batch) -> Prediction:
        # For input with no Kalman box, one that is nowhere valid.
        given = {"kalman": batch.noisy, "kalman_valid": torch.zeros_like(batch.measured)} | batch.tensors()
        values = session.run(None, {entry.name: given[entry.name].numpy() for entry in session.get_inputs()})
        out = {entry.name: torch.from_numpy(value) for entry, value in zip(session.get_outputs(), values)}
        pose = Pose(out["center"], out["log_dims"], out["quaternion"])
        return Prediction(pose, [], out.get("log_bounds"), out.get("order_logits"))

    return model, forward
