"""`trackb train`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trackb.authorship import is_run
from trackb.commands.options import parse, split_configs
from trackb.config import Config
from trackb.config.reading import SHIPPED_CONFIGS
from trackb.errors import InputError


def configure(argv: Sequence[str]) -> Config:
    """The complete config that a command line asks for."""
    config, files = parse("train", Config, argv)
    if config.data.path is None:
        raise InputError("Name a corpus with --data.path. `trackb simulate indoor --out DIR` makes one.")
    if config.data.prior is None:
        raise InputError("Say which prior to train on: --config configs/both.yaml, or --data.prior noisy|kalman|both.")
    if config.run_dir is None:
        name = Path(files[-1]).stem if files else config.data.prior
        config.run_dir = str(Path("checkpoints") / f"{name}-{Path(config.data.path).resolve().stem}")
    if "WANDB_SWEEP_ID" in os.environ and (trial := os.environ.get("WANDB_RUN_ID")):  # under `wandb agent`
        config.run_dir = str(Path(config.run_dir) / trial)
        config.wandb.project = os.environ.get("WANDB_PROJECT", config.wandb.project)
        config.wandb.entity = os.environ.get("WANDB_ENTITY", config.wandb.entity)
    return _with_stored_settings(config, argv)


def _with_stored_settings(config: Config, argv: Sequence[str]) -> Config:
    """Let stored weights supply what the command leaves unsaid. What it states counts, and a clash is refused later.

    A run of format 1 keeps all its own settings, as the shipped configs have changed since. A run from the user's
    weights takes their architecture.
    """
    path, from_users_weights = Path(str(config.run_dir)).expanduser(), config.init_from not in (None, "shipped")
    if not from_users_weights and not is_run(path):
        return config
    from trackb.corpus.splits import DEFAULT_FRACTION
    from trackb.models.checkpoint import architecture, read_checkpoint
    from trackb.training.run_folder import RunFolder

    folder, (files, options) = RunFolder(path), split_configs(argv)
    checkpoint = folder.stored() if is_run(path) and folder.latest() else None
    if checkpoint and "begun_in_format" not in checkpoint["run"]:
        began = checkpoint["run"]["config"]
        if (config.model.name == "reference") != (began["model"]["name"] == "reference"):
            return config  # another of the shipped configs, which may have the same prior
        stored = began | {"trainer": {"max_epochs": began["trainer"]["max_epochs"]}}
        stored["data"] = began["data"] | {"prior": config.data.prior}
        if stored["data"]["val_fraction"] == DEFAULT_FRACTION:
            stored["data"]["val_fraction"] = None  # format 1 did not tell it from a stated one
        files = [file for file in files if Path(file).resolve().parent != SHIPPED_CONFIGS]
    elif from_users_weights:
        stored = {"model": architecture(checkpoint or read_checkpoint(config.init_from))}
    else:
        return config
    merged, _ = parse("train", Config, [f"--config={file}" for file in files] + options, beneath=stored)
    return replace(merged, run_dir=config.run_dir, wandb=config.wandb)


def main(argv: Sequence[str]) -> None:
    config = configure(argv)
    from trackb.training.fit import fit

    def report(checkpoint: Path) -> Path:
        from trackb.commands import evaluate

        out = checkpoint.parent / "report"
        options = [f"--checkpoint={checkpoint}", f"--data.path={config.data.path}", f"--out={out}", "--overwrite"]
        evaluate.main(
            [*options, f"--data.skip_faulty={config.data.skip_faulty}", f"--data.kalman={config.data.kalman}"]
        )
        return out

    fit(config, report)
