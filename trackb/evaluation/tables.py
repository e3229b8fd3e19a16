"""The summary as tables, and tables as text, Markdown, LaTeX and CSV. Users' text stays text in each."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trackb.evaluation.methods import Evaluation
from trackb.evaluation.statistics import HEADLINE, TAILED, track_means
from trackb.metrics import ALL_METRICS, Wobble

MAIN = ("E_pose", "E_pose24", "E_t", "E_t_rel", "E_q", "E_q24", "dims24", "IoU", "accel_mm", "wobble_deg")
_HIGHER = {kind.key: kind.higher_is_better for kind in ALL_METRICS}
_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}",
}  # fmt: skip


@dataclass(frozen=True)
class Table:
    """Rows of text under a header. `best` has the (row, column) of each cell to be set in bold."""

    title: str
    header: list[str]
    rows: list[list[str]]
    best: frozenset[tuple[int, int]] = frozenset()

    def _cells(self, escape: Any, bold: str) -> list[list[str]]:
        rows = [[escape(" ".join(cell.split())) for cell in row] for row in [self.header, *self.rows]]
        return [[bold % x if (r - 1, c) in self.best else x for c, x in enumerate(row)] for r, row in enumerate(rows)]

    def text(self) -> str:
        """For a terminal."""
        rows = self._cells(lambda cell: "".join(filter(str.isprintable, cell)), "%s")
        widths = [max(map(len, column)) for column in zip(*rows)]
        return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)

    def markdown(self) -> str:
        """GitHub's flavour."""
        header, *rows = self._cells(markdown_text, "**%s**")
        return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] + ["---:"] * (len(header) - 1), *rows])

    def latex(self) -> str:
        """A tabular, for the booktabs package."""
        header, *rows = (
            " & ".join(row) + r" \\"
            for row in self._cells(lambda x: x.translate(str.maketrans(_LATEX)), r"\textbf{%s}")
        )
        opening = r"\begin{tabular}{l" + "r" * (len(self.header) - 1) + "}"
        return "\n".join([opening, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


def markdown_text(text: str) -> str:
    """Text that Markdown shows as it is."""
    text = re.sub(r"([\\`*\[\]|#!~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def number(value: float) -> str:
    """Four decimals for a small number and fewer for a large one."""
    return "-" if not math.isfinite(value) else f"{value:.{4 if abs(value) < 10 else 2 if abs(value) < 1000 else 0}f}"


def scores_table(title: str, scores: dict[str, dict[str, float]], keys: Sequence[str], corner: str = "method") -> Table:
    """A row for each method and a column for each metric, with the best of each in bold."""
    rows, best = [[name, *(number(row[key]) for key in keys)] for name, row in scores.items()], set()
    for column, key in enumerate(keys, 1):
        values = [row[key] for row in scores.values() if math.isfinite(row[key])]
        if _HIGHER.get(key) is not None and not key.startswith("jitter") and len(set(values)) > 1:
            winner = number(max(values) if _HIGHER[key] else min(values))
            best |= {(place, column) for place, row in enumerate(rows) if row[column] == winner}
    return Table(title, [corner, *keys], rows, frozenset(best))


def _labelled(summary: dict[str, Any], by_method: dict[str, Any]) -> dict[str, Any]:
    return {summary["about"].get(name, {}).get("label", name): value for name, value in by_method.items()}


def main_table(summary: dict[str, Any]) -> Table:
    """The table that `evaluate` prints."""
    return scores_table("Means", _labelled(summary, summary["methods"]), MAIN)


def intervals_table(summary: dict[str, Any]) -> Table:
    """Each model against each rival."""
    rows = [
        [
            f"{model} minus {rival}",
            *("{difference:+.4f} ({low:+.4f} to {high:+.4f})".format(**x[key]) for key in HEADLINE),
        ]
        for model, rivals in summary["versus"].items()
        for rival, x in rivals.items()
    ]
    rows = [[cell.replace(" (+nan to +nan)", "") for cell in row] for row in rows]
    return Table("Differences, with 95% paired bootstrap intervals over videos", ["comparison", *HEADLINE], rows)


def detail_tables(summary: dict[str, Any]) -> list[Table]:
    """What the main table leaves out."""
    methods, tables = _labelled(summary, summary["methods"]), []
    if floor := summary["floor"]:
        title = "RMS error beside the sensor's Cramér-Rao bound on the trajectory. Near 1, only a better sensor helps"
        tables.append(scores_table(title, _labelled(summary, floor), list(floor["bound"])))
    tables.append(scores_table("Further metrics", methods, [kind.key for kind in ALL_METRICS if kind.key not in MAIN]))
    for keys in (TAILED[:4], TAILED[4:]):
        tails = [
            [label, *(" / ".join(f"{value:.3g}" for value in x[key].values()) for key in keys)]
            for label, x in _labelled(summary, summary["tails"]).items()
        ]
        tables.append(Table("Median / worst tenth / worst hundredth", ["method", *keys], tails))
    for key, title in (
        ("steady_state", "Steady state: the second half of each track, when a causal filter has settled"),
        ("outside_kalman", "Frames that the Kalman box does not cover, which no other table counts"),
    ):
        if frames := summary[key]["frames"]:
            tables.append(
                scores_table(f"{title} ({frames:,} frames)", _labelled(summary, summary[key]["methods"]), HEADLINE)
            )
    if coverage := {name: x for name, x in summary["held_out_coverage"].items() if x}:
        title = "Coverage of the 90% bounds when they are scaled on other videos"
        tables.append(scores_table(title, _labelled(summary, coverage), ("center", "angle")))
    return tables


def failure_tables(summary: dict[str, Any]) -> list[Table]:
    """Bias against variation, and the error by group."""
    parts = {
        label: {f"{name} {part}": value for name, split in x.items() for part, value in split.items()}
        for label, x in _labelled(summary, summary["bias"]).items()
    }
    tables = [scores_table("RMS error: constant along a track, and varying", parts, list(next(iter(parts.values()))))]
    for title, groups in summary["breakdowns"].items():
        rows = [
            [name, f"{x['frames']:,}", *("{E_pose:.3f} / {E_pose24:.3f}".format(**s) for s in x["methods"].values())]
            for name, x in groups.items()
        ]
        errors = [[s["E_pose24"] for s in x["methods"].values()] for x in groups.values()]
        best = frozenset((row, 2 + values.index(min(values))) for row, values in enumerate(errors))
        tables.append(Table(f"E_pose / E_pose24 by {title}", [title, "frames", *summary["methods"]], rows, best))
    return tables


def tracks_csv(evaluation: Evaluation) -> str:
    """A row for each track and method. Text that a spreadsheet would run as a formula gets an apostrophe first."""
    tracks, text = evaluation.tracks, io.StringIO()
    keys = [kind.key for kind in ALL_METRICS if kind is not Wobble]
    writer = csv.writer(text)
    writer.writerow(["video_id", "object_id", "category", "caption", "method", "frames", *keys])
    means = {
        name: list(zip(*(track_means(tracks, x.values[key], x.counted[key]).tolist() for key in keys)))
        for name, x in evaluation.methods.items()
    }
    names = zip(tracks.video_id, tracks.object_id, tracks.category, evaluation.captions)
    for track, (words, frames) in enumerate(zip(names, tracks.sum(tracks.scored.long()).tolist())):
        safe = ["'" + word if re.match(r"\s*[=+\-@]|[\t\r]", word) else word for word in words]
        for name, rows in means.items():
            writer.writerow([*safe, name, frames, *(f"{x:.8g}" if math.isfinite(x) else "" for x in rows[track])])
    return text.getvalue()
