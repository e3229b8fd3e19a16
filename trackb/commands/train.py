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
    return _as_it_began(config, argv) if is_run(Path(config.run_dir).expanduser()) else config


def _as_it_began(config: Config, argv: Sequence[str]) -> Config:
    """For a run of format 1, its own settings in place of the shipped configs, which have changed since.

    What the user states still counts, so that another run is refused as ever.
    """
    from trackb.training.run_folder import RunFolder

    folder = RunFolder(Path(str(config.run_dir)).expanduser())
    if not folder.latest() or "begun_in_format" in (run := folder.stored()["run"]):
        return config
    if (config.model.name == "reference") != (run["config"]["model"]["name"] == "reference"):
        return config  # another of the shipped configs, with the same prior
    stored = {key: value for key, value in run["config"].items() if key not in ("run_dir", "trainer", "wandb")}
    stored["trainer"] = {"max_epochs": run["config"]["trainer"]["max_epochs"]}
    stored["data"] |= {"prior": config.data.prior}
    files, options = split_configs(argv)
    own = [f"--config={file}" for file in files if Path(file).resolve().parent != SHIPPED_CONFIGS]
    resumed, _ = parse("train", Config, own + options, beneath=stored)
    return replace(resumed, run_dir=config.run_dir, wandb=config.wandb)


def main(argv: Sequence[str]) -> None:
    config = configure(argv)
    from trackb.training.fit import fit

    def report(checkpoint: Path) -> Path:
        from trackb.commands import evaluate

        out = checkpoint.parent / "report"
        options = [f"--checkpoint={checkpoint}", f"--data.path={config.data.path}", f"--out={out}", "--overwrite"]
        evaluate.main([*options, f"--data.skip_faulty={config.data.skip_faulty}"])
        return out

    fit(config, report)
