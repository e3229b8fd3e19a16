"""Training speed, against the peer trainer and against the hardware."""

import re
from argparse import Namespace
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measure import Finished, python, seconds, show
from trackb.commands.train import configure
from trackb.training.datamodule import TrackDataModule
from trackb.training.module import has_bf16

PEER_EPOCHS = 30


def frames_per_second(run: Finished) -> float:
    """Frames a second between epoch lines, so with validation, logging and checkpoints."""
    start, header = next((at, line) for at, line in run.lines if line.startswith("Training on"))
    ends = [at for at, line in run.lines if line.startswith("epoch") and "loss" in line]
    frames = int(header.partition("(")[2].split()[0].replace(",", ""))
    return frames / float(np.median(np.diff(ends) if len(ends) > 1 else ends[0] - start))


def _train(name: str, corpus: Path, folder: Path, *more: str, **options: object) -> Finished:
    return python("train.py", "--config", name, "--data.path", corpus, "--run_dir", folder, *more, **options)  # type: ignore[arg-type]


def _e_pose(line: str) -> float:
    found = re.match(r"epoch .*? E_pose ([\d.]+)", line)
    return float(found[1]) if found else float("inf")


def against_the_peer(args: Namespace, scratch: Path) -> None:
    """Both configs with their default settings, beside plain_trainer.py."""
    if args.peers is None:
        return show("skipped", "it needs --peers")
    whole, target = args.epochs >= PEER_EPOCHS, args.peer_e_pose
    peer = python(
        args.peers / "plain_trainer.py", args.corpus, "--epochs", args.epochs, *["--out", scratch / "peer"] * whole
    )
    words = next(line for _, line in peer.lines if "s an epoch" in line).replace(",", "").split()
    epoch, rate = float(words[0]), float(words[4])
    show("peer", f"{rate:,.0f} frames/s; {peer}")
    if whole:
        target = float(python(args.peers / "score.py", args.corpus, scratch / "peer").lines[-1][1].split()[1])
    for name in ("reference", "both"):
        run = _train(
            name, args.corpus, scratch / name, *args.train, *[f"--trainer.max_epochs={args.epochs}"] * (not whole)
        )
        show(
            f"configs/{name}.yaml",
            f"{frames_per_second(run):,.0f} frames/s, {frames_per_second(run) / rate:.1f} times the peer; {run}",
        )
        show("  its last epoch", run.lines[-2][1])
    if not whole:
        run = _train("both", args.corpus, scratch / "race", *args.train, until=lambda line: _e_pose(line) <= target)
    reached = next((at for at, line in run.lines if _e_pose(line) <= target), float("nan"))
    peer_wall = peer.seconds + (PEER_EPOCHS - args.epochs) * epoch
    how = "measured" if whole else "extrapolated"
    show(
        f"wall time to E_pose {target:.3f}, start-up included",
        f"{reached:.1f} s, {peer_wall / reached:.1f} times less than the peer's {peer_wall:.0f} s ({how})",
    )


def against_the_hardware(args: Namespace, scratch: Path) -> None:
    """The frames a second at which a model's matrix products alone would fill the device."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    size = 8192 if device.type == "cuda" else 1536
    matrix = torch.randn(size, size, device=device, dtype=torch.bfloat16 if has_bf16(device) else torch.float32)
    peak = 2 * size**3 / seconds(lambda: float((matrix @ matrix)[0, 0]), 7)
    show(f"one large {matrix.dtype} product on {device.type}", f"{peak / 1e9:,.0f} GFLOP/s")
    for name in ("reference", "both"):
        config = configure(["--config", name, f"--data.path={args.corpus}"])
        data = TrackDataModule.from_config(config)
        data.attach(model := data.new_model(config.model))
        batches = [batch for batch, _ in zip(data.train_dataloader(), range(2))]
        with FlopCounterMode(display=False) as counter:
            for batch in batches:
                pose = model(batch).pose
                (pose.center.sum() + pose.log_dims.sum() + pose.q.sum()).backward()
        flops = counter.get_total_flops() / sum(batch.track.numel() for batch in batches)
        show(f"configs/{name}.yaml", f"{flops / 1e6:.2f} MFLOP a frame; at most {peak / flops:,.0f} frames/s")


def streaming(args: Namespace, scratch: Path) -> None:
    """One epoch of a corpus that is held in memory and of one that streams."""
    for corpus in filter(None, (args.corpus, args.large_corpus)):
        run = _train("both", corpus, scratch / f"stream-{corpus.name}", "--trainer.max_epochs=1")
        show(corpus.name, f"{frames_per_second(run):,.0f} frames/s; {run}")
