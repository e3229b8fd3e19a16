"""Make the shipped weights of a pre-trained checkpoint: scale its two bounds on real estimators' output.

Each factor is the one at which the median set's coverage is 90%. The sets are not in this repository.
"""

import argparse
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import brentq

from trackb import Smoother
from trackb.metrics import COVERAGE
from trackb.models.checkpoint import bare_weights, write_checkpoint

parser = argparse.ArgumentParser("python -m benchmarks.scale_bounds", description=__doc__)
parser.add_argument("checkpoint")
parser.add_argument("--peers", type=Path, required=True, help="the folder with field.py and its data")
parser.add_argument("--out", type=Path, required=True)
args = parser.parse_args()
sys.dont_write_bytecode = True
sys.path.insert(0, str(args.peers))
field, smoother = import_module("field"), Smoother.load(args.checkpoint)

excesses = []  # for each set, [frames, 2] the log of each error over its bound
for tracks in map(field.read, sorted(field.DATA.glob("*.npz"))):
    results = field.smoothed(smoother, tracks)
    bounds = np.concatenate([result["bounds"][track["seen"]] for track, result in zip(tracks, results)])
    excesses.append(np.log(field.errors(tracks, results) / bounds))


def shortfall(log_factor: float, bound: int) -> float:
    return COVERAGE - float(np.median([(excess[:, bound] <= log_factor).mean() for excess in excesses]))


change = torch.tensor([brentq(shortfall, -5, 5, args=(bound,)) for bound in range(2)])
smoother.model.log_calibration += change
smoother.model.trained_on = set()  # the digests of a pre-training corpus would outweigh the weights
write_checkpoint(bare_weights(smoother.model), args.out)
print("The bounds were multiplied by {:.2f} and {:.2f}.".format(*change.exp().tolist()))
