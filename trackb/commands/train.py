"""`trackb train`."""

from collections.abc import Sequence
from pathlib import Path

from trackb.commands.options import parse
from trackb.config import Config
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
    return config


def main(argv: Sequence[str]) -> None:
    config = configure(argv)
    from trackb.training.fit import fit

    def report(checkpoint: Path) -> Path:
        from trackb.commands import evaluate

        out = checkpoint.parent / "report"
        skip = f"--data.skip_faulty={config.data.skip_faulty}"
        evaluate.main([f"--checkpoint={checkpoint}", f"--data.path={config.data.path}", f"--out={out}", skip])
        return out

    fit(config, report)
