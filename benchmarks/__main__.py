"""Print trackb's speed beside its peers, its peak memory, and the time of every command and public function."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import interfaces, training

SECTIONS = {
    "training": training.against_the_peer,
    "limit": training.against_the_hardware,
    "streaming": training.streaming,
    "functions": interfaces.functions,
    "commands": interfaces.commands,
    "million": interfaces.million_frames,
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("--corpus", type=Path, required=True, help="the indoor corpus")
parser.add_argument("--large-corpus", type=Path, help="one of ten times its size, for the streaming section")
parser.add_argument("--peers", type=Path, help="the folder with plain_trainer.py, boxes.py and score.py")
parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
parser.add_argument("--epochs", type=int, default=2, help="to time; with 30, the peer's accuracy is measured too")
parser.add_argument("--peer-e-pose", type=float, default=0.691, help="the peer's at 30 epochs, if that is not run")
parser.add_argument("--train", nargs=argparse.REMAINDER, default=[], help="last: options for train.py")
args = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    for name in args.only:
        print(f"\n== {name}", flush=True)
        SECTIONS[name](args, Path(scratch))
