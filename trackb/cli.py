"""The `trackb` command: it hands its arguments to one module of `trackb.commands`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from trackb import InputError, __version__
from trackb.process import tune_memory

COMMANDS = {
    "simulate": ("simulate", "make a corpus with the seeded simulator"),
    "import": ("import_corpus", "pair an estimator's files with ground truth to make a corpus"),
    "check": ("check", "describe a corpus and list its faults"),
    "train": ("train", "train a model, or resume its run"),
    "evaluate": ("evaluate", "compare checkpoints with the baselines and write a report"),
    "ablate": ("ablate", "train on each prior and print one table"),
    "smooth": ("smooth", "smooth a corpus or a file of tracks"),
    "view": ("view", "show one track in 3D"),
    "calibrate": ("calibrate", "rescale a model's bounds on tracks with ground truth"),
    "export": ("export", "write a model as ONNX, or as bare weights"),
    "bound": ("bound", "plot a range sensor's bound on a pose, or on telling two classes apart"),
}


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command. A fault in the user's input ends the process with one message and no traceback."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="trackb",
        usage="trackb COMMAND [options]",
        description="Smooth noisy 3D box tracks. `trackb COMMAND --help` explains a command.",
        epilog="commands:\n" + "\n".join(f"  {name:10}{summary}" for name, (_, summary) in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"trackb {__version__}")
    parser.add_argument("command", choices=COMMANDS, help=argparse.SUPPRESS)
    module, _ = COMMANDS[parser.parse_args(arguments[:1] or ["--help"]).command]
    tune_memory()
    try:
        import_module(f"trackb.commands.{module}").main(arguments[1:])
    except InputError as error:
        sys.exit(f"error: {error}")
    if argv is None and module == "smooth":
        # Its files are closed, and unloading torch would take a seventh of its time.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)
