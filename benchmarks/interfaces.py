"""Every command and public function, on small and large inputs."""

import sys
from argparse import Namespace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import python, seconds, show
from tests.builders import clean_motion, with_noise
from tests.oracles import random_boxes, scipy_iou
from trackb import Smoother
from trackb.commands.train import configure
from trackb.corpus.corpus import Corpus
from trackb.filters.baselines import METHODS, baseline
from trackb.geometry.iou import box_iou
from trackb.metrics import EPose
from trackb.pipelines.corpora import smooth_corpus
from trackb.pipelines.method import Method
from trackb.training.datamodule import TrackDataModule


def _peer_kalman(args: Namespace) -> float:
    """Frames a second of the batched NumPy Kalman step, on rows that are decoded already."""
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(args.peers))
    names = [
        "num_frames",
        "step1_index",
        "measured_mask",
        "extrinsics_cam_to_world",
        "noisy_center",
        "noisy_dims",
        "noisy_R",
    ]
    rows = [
        {k: np.array(v) for k, v in row.items()} for row in Corpus(args.corpus).table.select(names)[:1000].to_pylist()
    ]
    add_kalman = import_module("boxes").add_kalman
    return sum(row["num_frames"] for row in rows) / seconds(
        lambda: [add_kalman(rows[at : at + 500]) for at in (0, 500)]
    )


def functions(args: Namespace, scratch: Path) -> None:
    """In one process, so with start-up aside."""
    config = configure(["--config=both", f"--data.path={args.corpus}"])

    def first_batch() -> None:
        next(iter(TrackDataModule.from_config(config).train_dataloader()))

    show("opening the corpus, to the first batch", f"{seconds(first_batch):.2f} s")
    corpus, smoother = Corpus(args.corpus), Smoother.load()
    whole = partial(smooth_corpus, str(args.corpus), scratch / "smoothed", Method(device="cpu"), overwrite=True)
    rate = corpus.lengths.sum() / seconds(whole, 1)
    ratio = f", {rate / _peer_kalman(args):.2f} times the peer's Kalman step" if args.peers else ""
    show("smoothing the corpus, from disk to disk", f"{rate:,.0f} frames/s{ratio}")
    show("Smoother.load", f"{1e3 * seconds(Smoother.load):.0f} ms")
    for frames, repeats in ((54, 100), (1000, 5), (30_000, 1)):
        track = with_noise(clean_motion(frames))
        show(
            f"Smoother.smooth, {frames:,} frames",
            f"{1e3 * seconds(partial(smoother.smooth, **track), repeats):,.1f} ms",
        )
    many = [with_noise(clean_motion(54), seed) for seed in range(1000)]
    show("Smoother.smooth_many, 1,000 tracks of 54 frames", f"{seconds(partial(smoother.smooth_many, many), 1):.2f} s")
    stream, frames = smoother.stream(), zip(*with_noise(clean_motion(300)).values())
    show("Stream.push", f"{1e3 * seconds(lambda: stream.push(*next(frames)), 300):.1f} ms")
    tracks = corpus.read(np.arange(min(1000, len(corpus))), ["extrinsics"])
    for name in METHODS:
        show(name, f"{tracks.frames / seconds(partial(baseline(name, None, True), tracks), 1):,.0f} frames/s")
    a, b = random_boxes(50_000, 0, 0.2), random_boxes(50_000, 1, 0.2)
    ours, oracle = (
        seconds(partial(box_iou, a, b)) / len(a),
        seconds(lambda: [scipy_iou(a[i], b[i]) for i in range(200)]) / 200,
    )
    show("box_iou, overlapping pairs", f"{1e6 * ours:.1f} µs a pair, {oracle / ours:.0f} times as fast as SciPy")
    show("EPose", f"{len(a) / seconds(partial(EPose().update, a, b)):,.0f} frames/s")


def write_table(path: Path, objects: int) -> None:
    rows = []
    for number in range(objects):
        track = with_noise(clean_motion(200), number)
        names = ["x", "y", "z", "dx", "dy", "dz", *(f"r{i}{j}" for i in range(3) for j in range(3))]
        values = pd.DataFrame(np.c_[track["center"], track["dims"], track["R"].reshape(-1, 9)], columns=names)
        rows.append(values.assign(timestamp_ns=track["timestamps_ns"], object_id=number, video_id=number // 5))
    pd.concat(rows).to_csv(path, index=False)


def commands(args: Namespace, scratch: Path) -> None:
    """As processes, so with start-up."""

    def run(*words: object) -> None:
        title = " ".join(word.name if isinstance(word, Path) else str(word) for word in words).partition(" --out")[0]
        show(f"trackb {title}", python("-m", "trackb", *words))

    run("--help")
    for videos in (10, 1000):
        run("simulate", "indoor", "--videos", videos, "--out", scratch / f"{videos}-videos")
    for corpus in (scratch / "10-videos", args.corpus):
        run("check", corpus)
        run("evaluate", "--data.path", corpus, "--out", scratch / "report", "--overwrite")
        show("  report.html", f"{(scratch / 'report' / 'report.html').stat().st_size / 1e6:.1f} MB")
        run("view", corpus, "--out", scratch / "view.html", "--overwrite")
        for method in ("model", "rts"):
            run("smooth", corpus, "--method", method, "--out", scratch / "smoothed", "--overwrite")
    for objects in (1, 500):
        write_table(table := scratch / f"{200 * objects}-rows.csv", objects)
        run("smooth", table, "--out", scratch / "smoothed.csv", "--overwrite")
        run("import", table, "--truth", table, "--out", scratch / "imported", "--overwrite")
    run("bound", "--out", scratch / "bound.png")
    run("export", "--out", scratch / "model.onnx")


def million_frames(args: Namespace, scratch: Path) -> None:
    """Time and memory against a track's length."""
    for frames in (100_000, 1_000_000):
        track = f"b.with_noise(b.clean_motion({frames}))"
        code = f"import trackb, tests.builders as b; trackb.Smoother.load().smooth(**{track})"
        show(f"Smoother.smooth, {frames:,} frames, with start-up", python("-c", code))
