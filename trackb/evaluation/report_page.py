"""report.html."""

from typing import Any

from trackb.evaluation import listing, tables
from trackb.evaluation.contenders import SHIPPED
from trackb.evaluation.level import camera_places, up_of
from trackb.evaluation.methods import Evaluation
from trackb.evaluation.pages import PackedCurves, render, viewer_data
from trackb.evaluation.palette import colour
from trackb.evaluation.plots import Plot
from trackb.evaluation.terms import METHODS, Glossary
from trackb.evaluation.verdicts import MIN_VIDEOS, verdicts
from trackb.wording import plural


def scope(summary: dict[str, Any]) -> str:
    """What was evaluated."""
    counts = (plural(summary[f"{noun}s"], noun) for noun in ("frame", "track", "video"))
    return "{}: {} of {} in {}".format(summary["corpus"], *counts)


def _meanings(summary: dict[str, Any]) -> dict[str, str]:
    """A sentence for each method."""

    def weights(key: str) -> str:
        source = summary["about"][key]["checkpoint"]
        what = "trackb's own weights" if source == SHIPPED else f"the checkpoint {source}"
        return f"The model with {what}. In metrics.json its key is {key}."

    return {about["label"]: METHODS.get(key) or weights(key) for key, about in summary["about"].items()}


def _track_data(evaluation: Evaluation, view_command: str) -> dict[str, Any]:
    """The table of tracks, with as many of them as the page has room for."""
    rows, examples, viewpoint = (
        listing.table_rows(evaluation),
        listing.examples(evaluation),
        evaluation.corpus.viewpoint,
    )

    def pack(chosen: list[int]) -> PackedCurves:
        curves = listing.curves_of(evaluation, chosen)
        return PackedCurves(curves, camera_places(curves.tracks, viewpoint.in_map_frame))

    packed = pack([examples["median"]])  # to count the columns
    if chosen := listing.with_room(evaluation, rows, len(packed.columns)):
        packed = pack(chosen)
        for place, n in enumerate(chosen):
            rows[n]["packed"] = packed.track(place)
    remarks = []
    if len(rows) < len(evaluation.tracks):
        remarks.append(
            f"The table has the {len(rows):,} worst of {len(evaluation.tracks):,} tracks; tracks.csv has all."
        )
    if len(chosen) < len(rows):
        remarks.append(
            f"This page has room to show {len(chosen):,} tracks, worst first. For the rest it gives a command."
        )
    table = {
        "rows": list(rows.values()),
        "examples": {rank: list(rows).index(n) for rank, n in examples.items()},
        "methods": listing.table_methods(evaluation),
        "metrics": listing.METRICS,
        "command": view_command,
        "remark": " ".join(remarks),
    }
    labels = {key: method.label for key, method in evaluation.methods.items()}
    up = up_of(evaluation.tracks, viewpoint.in_map_frame, evaluation.methods["model"].comparison.boxes)
    return viewer_data(packed, labels, up) | {"listing": table}


def report_page(
    evaluation: Evaluation, summary: dict[str, Any], overview: dict[str, list[Plot]], view_command: str
) -> str:
    """The page. `view_command` shows a track, given its --video and --object."""
    data = _track_data(evaluation, view_command)
    data["overview"] = {name: [vars(plot) for plot in plots] for name, plots in overview.items()}
    data["sources"].append({"key": "bound", "label": "the sensor's bound", "colour": colour("bound")})
    return render(
        "report.html",
        data=data,
        summary=summary,
        scope=scope(summary),
        verdicts=verdicts(summary),
        min_videos=MIN_VIDEOS,
        notes=evaluation.notes,
        glossary=Glossary(summary["symmetric"]),
        methods=_meanings(summary),
        main=tables.main_table(summary),
        intervals=tables.intervals_table(summary),
        tails=tables.tail_tables(summary),
        details=tables.detail_tables(summary),
        failures=tables.failure_tables(summary),
    )
