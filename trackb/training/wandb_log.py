"""Lightning's WandbLogger, made so that it never kills or stalls a job, and the charts that go with it."""

import os
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.loggers.logger import rank_zero_experiment

from trackb.config import Config
from trackb.training.scores import METHODS, METRICS

START_SECONDS = 20.0  # to wait for the server
FINISH_SECONDS = 45.0  # to wait for uploads: half of the warning that scripts/train.sbatch asks SLURM for
CHART_SECONDS = 120.0  # charts are uploaded as whole tables, so not every short epoch gets them
PLOTTED_TRACKS, PLOTTED_FRAMES = 3, 300


@contextmanager
def _harmless(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever the client raises, training matters more
        print(f"W&B failed while {doing} ({error}); carrying on.", file=sys.stderr)


class SafeWandbLogger(WandbLogger):
    """Logs under one run id however often the job resumes, and falls back to writing in the run folder."""

    def __init__(self, config: Config, folder: Path, run_id: str) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        wanted = config.wandb
        settings = wandb.Settings(silent=True, console="off", init_timeout=START_SECONDS, finish_timeout=FINISH_SECONDS)
        super().__init__(
            wanted.name or folder.resolve().name, folder, id=run_id, project=wanted.project, entity=wanted.entity,
            config=asdict(config), allow_val_change=True, settings=settings,
        )  # fmt: skip
        self.folder, self.asked_offline = folder, wanted.offline
        self._tried = False

    @property
    @rank_zero_experiment
    def experiment(self) -> Any:
        """The run, or None if it could not be started or is over."""
        if not self._tried:
            self._tried = True
            with _harmless("starting"):
                self._start()
        return self._experiment

    def _start(self) -> None:
        import wandb

        mode, reason = os.environ.get("WANDB_MODE"), None
        if self.asked_offline:
            reason = "as --wandb.offline asks"
        elif mode in ("offline", "dryrun"):
            reason = f"as WANDB_MODE={mode} asks"
        else:
            try:
                if mode != "disabled" and not wandb.login(prompt=False, verify=False):
                    raise LookupError("no API key")
                _ = super().experiment
            except Exception as error:
                reason = str(error).partition("\n")[0][:100]
                wandb.teardown()
        if reason is not None:
            self._wandb_init["mode"] = "offline"
            _ = super().experiment
            print(f"W&B is offline ({reason}). Upload later with: wandb sync {self.folder}/wandb/offline-run-*")

    def log_hyperparams(self, params: Any) -> None:
        """The whole config went with the run."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if self._experiment is not None:
            with _harmless("logging"):
                super().log_metrics(metrics, step)

    # W&B records an artifact's files by their absolute paths, and a run's own files by relative ones. Offline, tables
    # and artifacts are therefore kept as the run's files, which sync from wherever the folder is copied.

    def log_charts(self, charts: Mapping[str, Any], step: int) -> None:
        """Log `wandb.plot` charts. A table that is bound to the run beforehand gets no artifact."""
        if (run := self._experiment) is not None and run.offline:
            for key, chart in charts.items():
                chart.table.bind_to_run(run, f"{key}_table", step)
        self.log_metrics(charts, step)

    def log_artifact(self, kind: str, path: Path) -> None:
        """Add a file or a folder to the run."""
        if (run := self._experiment) is None:
            return
        import wandb

        with _harmless(f"logging the {kind}"):
            artifact = wandb.Artifact(f"{kind}-{self._id}", kind)
            add, copy = (artifact.add_dir, shutil.copytree) if path.is_dir() else (artifact.add_file, shutil.copyfile)
            if run.offline:
                path = copy(path, Path(run.dir, path.name))
                for file in filter(Path.is_file, [path, *path.rglob("*")]):
                    run.save(file, base_path=run.dir, policy="end", glob=False)
            add(str(path), policy="immutable" if run.offline else "mutable")  # a mutable one is staged under $HOME
            run.log_artifact(artifact)

    def finalize(self, status: str) -> None:
        """A run that has succeeded stays open for its artifacts."""
        if status != "success":
            self.close(succeeded=False)

    def close(self, succeeded: bool) -> None:
        """End the run."""
        run, self._experiment = self._experiment, None
        if run is not None:
            with _harmless("finishing"):
                run.finish(exit_code=int(not succeeded))


class Charts(Callback):
    """Each metric with its baselines on one chart, and the range over time of a few validation tracks."""

    def __init__(self, logger: SafeWandbLogger) -> None:
        self.logger, self.charted_at = logger, -float("inf")

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        due = trainer.should_stop or time.monotonic() - self.charted_at > CHART_SECONDS
        if due and trainer.is_global_zero and not trainer.sanity_checking:
            with _harmless("drawing"):
                self.logger.log_charts(_comparisons(module.history) | _trajectories(module), trainer.global_step - 1)
            self.charted_at = time.monotonic()


def _comparisons(history: list[dict[str, float]]) -> dict[str, Any]:
    from wandb.plot import line_series

    charts = {}
    for key in (kind.key for kind in METRICS):
        methods = [method for method in METHODS if f"{key}/{method}" in history[-1]]
        curves = [[row.get(f"{key}/{method}") for row in history] for method in methods]
        charts[f"compare/{key}"] = line_series([row["step"] for row in history], curves, methods, key, "step")
    return charts


def _trajectories(module: Any) -> dict[str, Any]:
    from wandb.plot import line_series

    (tracks, estimate), charts = module.scores.example, {}
    sources = {"truth": tracks.gt, "noisy": tracks.noisy, "kalman": tracks.kalman, "model": estimate.boxes.to("cpu")}
    for rank, track in enumerate(tracks.sum(tracks.annotated.long()).argsort(descending=True)[:PLOTTED_TRACKS]):
        frames = ((tracks.track == track) & tracks.annotated).nonzero()[:PLOTTED_FRAMES, 0]
        ranges = {name: x.center[frames].norm(dim=-1).tolist() for name, x in sources.items() if x is not None}
        title = f"Range (m) of {tracks.name(int(track))}"
        seconds = tracks.seconds[frames].tolist()
        charts[f"trajectory/{rank}"] = line_series(seconds, list(ranges.values()), list(ranges), title, "seconds")
    return charts
