"""Read checkpoints and bare weights, with torch alone. docs/training.md has the format."""

import io
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from trackb.atomic import staged
from trackb.config import ModelConfig
from trackb.errors import InputError
from trackb.models.base import TrackModel, build_model

FORMAT_VERSION = 3
SHIPPED = Path(__file__).parent / "weights.pt"
_PREFIX = "model."  # the model's name within the LightningModule

Checkpoint = dict[str, Any]


def describe(model: TrackModel) -> Checkpoint:
    """The entries, beside `state_dict`, from which a model can be rebuilt."""
    recipe = {"config": asdict(model.config), "prior": model.prior, "symmetric": model.symmetric}
    return {
        "format_version": FORMAT_VERSION,
        "model": recipe | {"vocabulary": model.vocabulary, "rts": model.rts},
        "trained_on": torch.tensor(sorted(model.trained_on), dtype=torch.int64),
    }


def bare_weights(model: TrackModel) -> Checkpoint:
    """A checkpoint with nothing of the run that made it."""
    return describe(model) | {"state_dict": model.state_dict(prefix=_PREFIX)}


def write_checkpoint(checkpoint: Checkpoint, *paths: Path) -> None:
    """Write the same checkpoint to each path in turn, each whole or not at all."""
    buffer = io.BytesIO()  # torch.save reports a full disk as an obscure RuntimeError
    torch.save(checkpoint, buffer)
    for path in paths:
        with staged(path) as draft:
            draft.write_bytes(buffer.getbuffer())


def checkpoint_file(source: str | Path | None) -> Path:
    """None or `shipped` is the package's own weights; a run folder is its best.ckpt."""
    path = SHIPPED if source in (None, "shipped") else Path(str(source)).expanduser()
    return path / "best.ckpt" if path.is_dir() else path


def read_checkpoint(source: str | Path | None) -> Checkpoint:
    """The checkpoint that `checkpoint_file` finds, on the CPU."""
    path = checkpoint_file(source)
    if not path.is_file():
        raise InputError(f"{path} does not exist. Name a run's best.ckpt or last.ckpt.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can fail in the zip reader or anywhere in the unpickler
        raise InputError(
            f"{path} is truncated, damaged or not a checkpoint ({type(error).__name__}). Use the run's other "
            "checkpoint; with a damaged last.ckpt deleted, the run resumes from best.ckpt."
        ) from error
    if not isinstance(checkpoint, dict) or "format_version" not in checkpoint:
        raise InputError(f"{path} is not a trackb checkpoint. Name a run's best.ckpt or last.ckpt.")
    if checkpoint["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} has format version {checkpoint['format_version']}. Upgrade trackb to read it.")
    return upgraded(checkpoint)


def upgraded(checkpoint: Checkpoint) -> Checkpoint:
    """With what older formats lack. `format_version` still says how it was stored."""
    checkpoint.setdefault("trained_on", torch.zeros(0, dtype=torch.int64))
    checkpoint["model"].setdefault("rts", None)
    if checkpoint["format_version"] == 2 and checkpoint["model"]["config"]["name"] == "spline":
        _trust_each_axis_alike(checkpoint)
    return checkpoint


def _trust_each_axis_alike(checkpoint: Checkpoint) -> None:
    """Format 2 has one `Slow.axes_trust` for a whole box. Repeat it for each axis, in the optimiser's state too."""
    trust, controls = 25, 77
    weights, rows = checkpoint["state_dict"], [*range(trust), trust, trust, *range(trust, controls)]
    narrow = [name for name, x in weights.items() if ".slow." in name and len(x) == controls]
    shapes = {weights[name].shape for name in narrow}
    weights.update({name: weights[name][rows] for name in narrow})
    for optimizer in checkpoint.get("optimizer_states", []):
        optimizer["first_weights"] = [x[rows] if x.shape in shapes else x for x in optimizer.get("first_weights", [])]
        for state in optimizer["state"].values():
            state.update({key: x[rows] for key, x in state.items() if getattr(x, "shape", None) in shapes})


def _weights(checkpoint: Checkpoint) -> dict[str, torch.Tensor]:
    return {name.removeprefix(_PREFIX): value for name, value in checkpoint["state_dict"].items()}


def restore_model(checkpoint: Checkpoint) -> TrackModel:
    """The trained model, ready to predict."""
    recipe = checkpoint["model"]
    with torch.random.fork_rng([]):  # loading must not move the caller's random state
        model = build_model(ModelConfig(**recipe["config"]), recipe["prior"], recipe["symmetric"], recipe["vocabulary"])
    model.load_state_dict(_weights(checkpoint))
    model.trained_on, model.rts = set(checkpoint["trained_on"].tolist()), recipe["rts"]
    return model.eval()


def architecture(checkpoint: Checkpoint) -> dict[str, Any]:
    """The model's settings that another must share, to start from these weights."""
    return {name: checkpoint["model"]["config"][name] for name in ("name", "width", "layers", "heads", "stages")}


def initialise(model: TrackModel, source: str) -> None:
    """Start a new model from a checkpoint's weights. Parts that only one of the two has are passed over."""
    checkpoint = read_checkpoint(source)
    recipe, given, own = checkpoint["model"], _weights(checkpoint), model.state_dict()
    for name, theirs in architecture(checkpoint).items():
        if theirs != (ours := getattr(model.config, name)):
            raise InputError(
                f"--init_from {source} has model.{name} {theirs}, not {ours}. Match it, or pass --init_from null."
            )
    places = {name: place for place, name in enumerate(recipe["vocabulary"], 1)}
    for table in given.keys() & {"categories", "shapes.corrections"}:
        given[table] = given[table][[0, *(places.get(name, 0) for name in model.vocabulary)]]
    given.pop("shapes.usual", None)  # the new corpus has its own
    fitting = {name: value for name, value in given.items() if name in own and value.shape == own[name].shape}
    model.load_state_dict(fitting, strict=False)
    model.trained_on |= set(checkpoint["trained_on"].tolist())
