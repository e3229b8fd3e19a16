"""Weights & Biases, which must never kill or stall a job."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from trackb.config import Config
from trackb.training.module import METHODS, METRICS

PATIENCE = 20.0  # seconds to wait for the server at the start, and six times that at the end
CHART_INTERVAL = 120.0  # seconds; charts are uploaded as whole tables, so not every short epoch gets them
PLOTTED_TRACKS, PLOTTED_FRAMES = 3, 300


@contextmanager
def _harmless(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever the client raises, training matters more
        print(f"W&B failed while {doing} ({error}); carrying on.", file=sys.stderr)


class WandbLog(Callback):
    """Logs each epoch's row from rank 0, under one run id however often the job resumes."""

    def __init__(self, config: Config, folder: Path, run_id: str) -> None:
        self.config, self.folder, self.run_id = config, folder, run_id
        self.run: Any = None
        self.charted = -CHART_INTERVAL

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            with _harmless("starting"):
                self._open()

    def _open(self) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        wanted = self.config.wandb
        settings = wandb.Settings(silent=True, console="off", init_timeout=PATIENCE, finish_timeout=6 * PATIENCE)
        options: dict[str, Any] = {
            "project": wanted.project, "entity": wanted.entity, "name": wanted.name or self.folder.resolve().name,
            "id": self.run_id, "dir": self.folder, "config": asdict(self.config), "settings": settings,
        }  # fmt: skip
        reason = "as asked"
        if not wanted.offline and os.environ.get("WANDB_MODE") not in ("offline", "dryrun"):
            try:
                if os.environ.get("WANDB_MODE") != "disabled" and not wandb.login(prompt=False, verify=False):
                    raise LookupError("no API key")
                self.run = wandb.init(resume="allow", allow_val_change=True, **options)
            except Exception as error:
                reason = str(error).partition("\n")[0][:100]
                wandb.teardown()
        if self.run is None:
            self.run = wandb.init(mode="offline", **options)
            print(f"W&B is offline ({reason}). Upload later with: wandb sync {self.folder}/wandb/offline-run-*")
        self.run.define_metric("*", step_metric="epoch")  # an explicit step= would drop a repeated epoch's row

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if self.run is not None:
            with _harmless("logging"):
                row = dict(module.history[-1])
                if time.monotonic() - self.charted > CHART_INTERVAL or trainer.current_epoch + 1 == trainer.max_epochs:
                    row, self.charted = row | _charts(module), time.monotonic()
                self.run.log(row)

    def log_artifact(self, kind: str, path: Path) -> None:
        """Add a file or a folder to the run."""
        if self.run is not None:
            with _harmless(f"logging the {kind}"):
                self.run.log_artifact(str(path), name=f"{kind}-{self.run_id}", type=kind)

    def close(self, succeeded: bool) -> None:
        """End the run."""
        if self.run is not None:
            with _harmless("finishing"):
                self.run.finish(exit_code=int(not succeeded))


def _charts(module: Any) -> dict[str, Any]:
    """Each metric with its baselines on one chart, and the range over time of a few validation tracks."""
    from wandb.plot import line_series

    history, charts = module.history, {}
    for key in (kind.key for kind in METRICS):
        methods = [method for method in METHODS if f"{key}/{method}" in history[-1]]
        curves = [[row[f"{key}/{method}"] for row in history] for method in methods]
        charts[f"compare/{key}"] = line_series([row["epoch"] for row in history], curves, methods, key, "epoch")
    if module.example is not None:
        tracks, estimate = module.example
        sources = {
            "truth": tracks.gt,
            "noisy": tracks.noisy,
            "kalman": tracks.kalman,
            "model": estimate.boxes.to("cpu"),
        }
        for rank, track in enumerate(tracks.sum(tracks.annotated.long()).argsort(descending=True)[:PLOTTED_TRACKS]):
            frames = ((tracks.track == track) & tracks.annotated).nonzero()[:PLOTTED_FRAMES, 0]
            ranges = {name: x.center[frames].norm(dim=-1).tolist() for name, x in sources.items() if x is not None}
            title = f"Range (m) of {tracks.name(int(track))}"
            seconds = tracks.seconds[frames].tolist()
            charts[f"trajectory/{rank}"] = line_series(seconds, list(ranges.values()), list(ranges), title, "seconds")
    return charts
