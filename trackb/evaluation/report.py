"""Write an evaluation's folder: report.html, metrics.json, tracks.csv, summary.md, table.tex and the figures."""

import json
from collections.abc import Iterator
from typing import Any

from trackb.evaluation import figures, listing, plots, tables
from trackb.evaluation.methods import Evaluation
from trackb.evaluation.pages import without_nan
from trackb.evaluation.report_page import report_page, scope
from trackb.evaluation.terms import Glossary
from trackb.evaluation.verdicts import verdicts
from trackb.outputs import Output

_PICTURES = ("distributions", "floor", "track_best", "track_median", "track_worst")
_KINDS = ("png", "pdf")
FILES = (
    *("report.html", "metrics.json", "tracks.csv", "summary.md", "table.tex"),
    *(f"figures/{name}.{kind}" for name in _PICTURES for kind in _KINDS),
)


def printout(summary: dict[str, Any]) -> str:
    """What `evaluate` prints."""
    blocks = [*summary["warnings"], f"{scope(summary)}\n{summary['split']}", tables.main_table(summary).text()]
    blocks[-1] += "\nLower is better, except for IoU. The report gives each column's meaning and unit."
    if summary["floor"]:
        blocks.append(tables.floor_table(summary).text())
    lines, outside = verdicts(summary), summary["outside_kalman"]
    if outside["frames"]:
        scores = ", ".join(
            "{} {E_pose:.4f} / {E_pose24:.4f}".format(summary["about"][key]["label"], **outside["methods"][key])
            for key in ("noisy", *summary["versus"])
        )
        lines.append(f"On {outside['frames']:,} more frames, outside the Kalman box, E_pose / E_pose24: {scores}.")
    lines += [note for note in summary["notes"] if note not in summary["warnings"]]
    return "\n\n".join([*blocks, "\n".join(lines)])


def _markdown(evaluation: Evaluation, summary: dict[str, Any]) -> str:
    words = [*evaluation.warnings, f"{scope(summary)}. {summary['split']}", *verdicts(summary), *evaluation.notes]
    blocks, glossary = ["# Evaluation", *map(tables.markdown_text, words)], Glossary(summary["symmetric"])
    headline = [tables.main_table(summary), tables.intervals_table(summary)]
    for table in (*headline, *tables.detail_tables(summary), *tables.tail_tables(summary)):
        terms = [f"- **{key}** ({term.unit}). {term.meaning}" for key, term in glossary.new(table.header).items()]
        blocks += [f"## {table.title}", table.markdown(), "\n".join(terms)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _pictures(evaluation: Evaluation, overview: dict[str, list[plots.Plot]]) -> Iterator[tuple[str, figures.Figure]]:
    labels = {key: method.label for key, method in evaluation.methods.items()}
    for name, panels in overview.items():
        yield name, figures.overview_figure(panels, labels)
    examples = listing.examples(evaluation)
    curves = listing.curves_of(evaluation, list(examples.values()))
    for rank, figure in zip(examples, figures.track_figures(curves, labels)):
        yield f"track_{rank}", figure


def write_report(evaluation: Evaluation, summary: dict[str, Any], out: Output, view_command: str) -> None:
    """The folder changes all at once or not at all, and other files in it are left alone."""
    overview = {"distributions": plots.distributions(evaluation)}
    if summary["floor"]:
        overview["floor"] = plots.floor(evaluation)
    texts = {
        "metrics.json": json.dumps(without_nan(summary), indent=1) + "\n",
        "report.html": report_page(evaluation, summary, overview, view_command),
        "tracks.csv": tables.tracks_csv(evaluation),
        "summary.md": _markdown(evaluation, summary),
        "table.tex": tables.main_table(summary).latex(),
    }
    with out.staged() as draft:
        (draft / "figures").mkdir(parents=True)
        for name, text in texts.items():
            (draft / name).write_bytes(text.encode())
        for name, figure in _pictures(evaluation, overview):
            for kind in _KINDS:
                figures.save(figure, draft / "figures" / f"{name}.{kind}")
