"""Write an evaluation's folder: report.html, metrics.json, tracks.csv, summary.md, table.tex and the figures."""

import json
import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from trackb.atomic import staged
from trackb.corpus.columns import FLOOR_COLUMNS
from trackb.errors import InputError
from trackb.evaluation import figures, tables
from trackb.evaluation.methods import Evaluation
from trackb.evaluation.pages import TrackView, render, track_view
from trackb.evaluation.statistics import track_means, verdict

_FILES = ("report.html", "metrics.json", "tracks.csv", "summary.md", "table.tex", "figures")
_PICTURES = ("distributions", "floor", "track_best", "track_median", "track_worst")
MIN_PICTURED_FRAMES = 10


def refuse_foreign_files(out: Path, overwrite: bool) -> None:
    """A report replaces an earlier report, but not other files that happen to have its names."""
    try:
        ours = {"format_version", "methods"} <= json.loads((out / "metrics.json").read_bytes()).keys()
    except (OSError, ValueError, AttributeError):
        ours = False
    for name in _FILES:
        if (out / name).exists() and not (ours or overwrite):
            raise InputError(
                f"{out / name} exists and is not from a report. Name another --out, or pass --overwrite true."
            )


def scope(summary: dict[str, Any]) -> str:
    """What was evaluated."""
    return "{corpus}: {frames:,} frames of {tracks:,} tracks in {videos:,} videos".format(**summary)


def verdicts(summary: dict[str, Any]) -> list[str]:
    """Each model against each rival, the Kalman box first."""
    return [verdict(summary, model, rival) for model, rivals in summary["versus"].items() for rival in rivals]


def _examples(evaluation: Evaluation) -> dict[str, TrackView]:
    tracks = evaluation.tracks
    error = track_means(tracks, evaluation.methods["model"].values["E_pose24"], tracks.scored)
    frames = tracks.sum(tracks.scored.long())
    candidates = (frames >= min(MIN_PICTURED_FRAMES, int(frames.max()))).nonzero()[:, 0]
    ranked = candidates[error[candidates].argsort()].tolist()
    smoothed = {name: evaluation.methods[name].estimate.boxes for name in evaluation.models}
    return {
        rank: track_view(
            f"The {rank} track: E_pose24 {error[n]:.3f}",
            evaluation.captions[n],
            tracks,
            n,
            smoothed,
            evaluation.symmetric,
        )
        for rank, n in (("best", ranked[0]), ("median", ranked[len(ranked) // 2]), ("worst", ranked[-1]))
    }


def _overview(evaluation: Evaluation, with_floor: bool) -> dict[str, Figure]:
    tracks, methods, frames = evaluation.tracks, evaluation.methods, evaluation.tracks.scored
    keys = ("E_pose", "E_pose24", "E_t", "IoU")
    drawn = {
        "distributions": figures.distributions({k: {m: x.values[k][frames] for m, x in methods.items()} for k in keys})
    }
    if with_floor:
        errors = {name: (x.comparison.distance[frames], x.comparison.angle24[frames]) for name, x in methods.items()}
        center, angle = (tracks.extras[name][frames] for name in FLOOR_COLUMNS)
        ranges = methods["noisy"].comparison.truth.center[frames].norm(dim=-1)
        drawn["floor"] = figures.floor_figure(ranges, errors | {"bound": (center, angle)})
    return drawn


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_report(evaluation: Evaluation, summary: dict[str, Any], out: Path) -> None:
    """Everything is made before anything is written, and other files in `out` are left alone."""
    examples = _examples(evaluation)
    drawn = _overview(evaluation, bool(summary["floor"])) | {f"track_{rank}": x.curves for rank, x in examples.items()}
    pictures = {
        f"{name}.{kind}": figures.encode(figure, kind) for name, figure in drawn.items() for kind in ("png", "pdf")
    }
    main, intervals, details = (
        tables.main_table(summary),
        tables.intervals_table(summary),
        tables.detail_tables(summary),
    )
    words = [scope(summary), *verdicts(summary), *summary["notes"]]
    markdown = ["# Evaluation", *map(tables.markdown_text, words)]
    markdown += [f"## {table.title}\n\n{table.markdown()}" for table in (main, intervals, *details)]
    page = render(
        "report.html",
        scope=scope(summary),
        verdicts=verdicts(summary),
        summary=summary,
        main=main,
        intervals=intervals,
        details=details,
        failures=tables.failure_tables(summary),
        examples=examples,
        pictures=pictures,
    )
    texts = {
        "metrics.json": json.dumps(_without_nan(summary), indent=1) + "\n",
        "report.html": page,
        "tracks.csv": tables.tracks_csv(evaluation),
        "summary.md": "\n\n".join(markdown) + "\n",
        "table.tex": main.latex(),
    }
    files = {name: text.encode() for name, text in texts.items()} | {
        f"figures/{name}": x for name, x in pictures.items()
    }
    with ExitStack() as stack:  # all are moved into place only once all are on disk
        for name, data in files.items():
            stack.enter_context(staged(out / name)).write_bytes(data)
    for name in set(_PICTURES) - set(drawn):
        for stale in (out / "figures").glob(f"{name}.p[nd][gf]"):
            stale.unlink()
