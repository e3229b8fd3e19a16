"""Time the public interfaces of several checkouts in one run, so that they can be compared on any machine."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.interfaces import write_table
from benchmarks.measure import python, seconds, show
from benchmarks.training import frames_per_second

# Each checkout runs these itself, so they use only what the manual promises.
_SETUP = """
import statistics, time, numpy as np, trackb
from scipy.spatial.transform import Rotation
def track(n, seed=0):
    t, noise = np.arange(n) / 30, np.random.default_rng(seed).normal(0, 0.02, (2, n, 3))
    center, turn = np.c_[np.sin(t), 0 * t, 5 + np.cos(t)] + noise[0], t[:, None] * [0, 0.3, 0] + noise[1]
    R, dims = Rotation.from_rotvec(turn).as_matrix(), np.tile([1, 0.5, 0.7], (n, 1))
    return dict(timestamps_ns=np.round(t * 1e9).astype(np.int64), center=center, dims=dims, R=R)
def seconds(call, repeats):
    def once():
        started = time.perf_counter()
        call()
        return time.perf_counter() - started
    return statistics.median(once() for _ in range(repeats))
smoother = trackb.Smoother.load()
"""
_CALLS = """
short, long, many, stream = track(54), track(30_000), [track(54, seed) for seed in range(555)], smoother.stream()
frames = zip(*track(400).values())
print(f"Smoother.smooth, 54 frames: {1e3 * seconds(lambda: smoother.smooth(**short), 400):.1f} ms")
print(f"Stream.push: {1e3 * seconds(lambda: stream.push(*next(frames)), 400):.1f} ms")
print(f"a frame of many short tracks: {seconds(lambda: smoother.smooth_many(many), 3) / 0.03:.1f} µs")
print(f"a frame of one long track: {seconds(lambda: smoother.smooth(**long), 3) / 0.03:.1f} µs")
"""
_CORPUS = """
import sys, trackb.cli
outs = (f"{sys.argv[2]}{number}" for number in range(3))
print(f"{seconds(lambda: trackb.cli.main(['smooth', sys.argv[1], '--out', next(outs)]), 3):.2f} s")
"""
_MEMORY = "smoother.smooth_many([track(300, seed) for seed in range(100)])"


def measure(corpus: Path, scratch: Path) -> None:
    """In the current folder's checkout."""
    for _, line in python("-c", _SETUP + _CALLS).lines:
        show(*line.split(": "))
    show("100 tracks of 300 frames, with start-up", python("-c", _SETUP + _MEMORY))
    show("smoothing the corpus, disk to disk", python("-c", _SETUP + _CORPUS, corpus, scratch / "again").lines[-1][1])
    write_table(scratch / "table.csv", objects=1)
    outs = (scratch / f"smoothed{number}.csv" for number in range(7))
    csv = seconds(lambda: python("-m", "trackb", "smooth", scratch / "table.csv", "--out", next(outs)), 7)
    show("smooth, a CSV of 200 rows", f"{csv:.2f} s")
    commands = {
        "smooth, the corpus": ["smooth", corpus, "--out", scratch / "smoothed"],
        "evaluate": ["evaluate", "--data.path", corpus, "--out", scratch / "report"],
        "export": ["export", "--out", scratch / "model.onnx"],
    }
    for name, words in commands.items():
        show(name, python("-m", "trackb", *words))
    run = python(
        "train.py", "--config=both", "--data.path", corpus, "--run_dir", scratch / "run", "--trainer.max_epochs=2"
    )
    show("training both.yaml", f"{frames_per_second(run):,.0f} frames/s; {run}")


parser = argparse.ArgumentParser("python -m benchmarks.checkouts", description=__doc__)
parser.add_argument("checkouts", nargs="+", type=lambda name: Path(name).resolve())
parser.add_argument("--corpus", type=lambda name: Path(name).resolve(), required=True, help="the indoor corpus")
args = parser.parse_args()
for checkout in args.checkouts:
    print(f"\n== {checkout.name}", flush=True)
    os.chdir(checkout)
    with tempfile.TemporaryDirectory() as folder:
        measure(args.corpus, Path(folder))
