"""The summary as tables, and tables as text, Markdown, LaTeX and CSV. Users' text stays text in each."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from trackb.evaluation.methods import Evaluation
from trackb.evaluation.statistics import HEADLINE, TAILED, track_means
from trackb.evaluation.terms import TERMS
from trackb.evaluation.verdicts import pairs
from trackb.metrics import ALL_METRICS, Wobble

MAIN = ("E_pose", "E_pose24", "E_t", "E_t_rel", "E_q", "E_q24", "dims24", "IoU", "accel_mm", "wobble_deg")
FURTHER = {
    "Pose benchmarks' measures, on the box's corners": (
        "ADD", "ADD_S", "ADD_AUC", "ADD_S_AUC", "recall_5deg_5cm", "recall_25", "recall_50",
    ),
    "Motion and uncertainty": (
        "rpe_mm", "rpe_deg", "jitter_mm", "jitter_deg", "flip_rate", "coverage_center", "coverage_angle",
    ),
}  # fmt: skip
MAX_COLUMNS = 10  # beside the first, on a printed page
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

    @property
    def units(self) -> list[str]:
        """Each column's, if it has one."""
        return [TERMS[name].unit if name in TERMS else "" for name in self.header]

    def parts(self) -> list["Table"]:
        """The same cells in tables that each fit a page's width."""
        parts = []
        for first in range(1, len(self.header), MAX_COLUMNS):
            header, *rows = ([row[0], *row[first : first + MAX_COLUMNS]] for row in [self.header, *self.rows])
            best = frozenset((row, column - first + 1) for row, column in self.best if column >= first)
            parts.append(Table(self.title + ", continued" * (first > 1), header, rows, best))
        return parts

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


def scores_table(title: str, scores: dict[str, dict[str, float]], keys: Sequence[str]) -> Table:
    """A row for each method and a column for each metric, with the best of each in bold."""
    rows, best = [[name, *(number(row[key]) for key in keys)] for name, row in scores.items()], set()
    for column, key in enumerate(keys, 1):
        values = [row[key] for row in scores.values() if math.isfinite(row[key])]
        if _HIGHER.get(key) is not None and not key.startswith("jitter") and len(set(values)) > 1:
            winner = number(max(values) if _HIGHER[key] else min(values))
            best |= {(place, column) for place, row in enumerate(rows) if row[column] == winner}
    return Table(title, ["method", *keys], rows, frozenset(best))


def _label(summary: dict[str, Any], method: str) -> str:
    return summary["about"].get(method, {}).get("label", method)


def _ranked_fairly(summary: dict[str, Any], table: Table) -> Table:
    """Nothing is set in bold beside a model that has trained on these videos."""
    return replace(table, best=frozenset()) if summary["warnings"] else table


def _by_method(summary: dict[str, Any], title: str, scores: dict[str, dict[str, float]], keys: Sequence[str]) -> Table:
    labelled = {_label(summary, method): row for method, row in scores.items()}
    return _ranked_fairly(summary, scores_table(title, labelled, keys))


def main_table(summary: dict[str, Any]) -> Table:
    """The table that `evaluate` prints."""
    return _by_method(summary, "Means", summary["methods"], MAIN)


def intervals_table(summary: dict[str, Any]) -> Table:
    """Each model against each rival."""

    def cell(x: dict[str, Any]) -> str:
        if not math.isfinite(x["difference"]):
            return "-"
        interval = " ({low:+.4f} to {high:+.4f})".format(**x) if math.isfinite(x["low"]) else ""
        return f"{x['difference']:+.4f}{interval} {x['verdict'] or ''}".strip()

    rows = [
        [f"{_label(summary, a)} minus {_label(summary, b)}", *(cell(summary["versus"][a][b][key]) for key in HEADLINE)]
        for a, b in pairs(summary)
    ]
    return Table("Differences, with 95% paired bootstrap intervals over videos", ["comparison", *HEADLINE], rows)


def tail_tables(summary: dict[str, Any]) -> list[Table]:
    """How bad the bad frames are."""
    tables = []
    for keys in (TAILED[:4], TAILED[4:]):
        rows = [
            [_label(summary, method), *(" / ".join(f"{value:.3g}" for value in x[key].values()) for key in keys)]
            for method, x in summary["tails"].items()
        ]
        tables.append(Table("Median / worst tenth / worst hundredth", ["method", *keys], rows))
    return tables


def floor_table(summary: dict[str, Any]) -> Table:
    """For a corpus that has the sensor's bound."""
    title = "RMS error beside the least that the sensor allows (its Cramér-Rao bound on the trajectory)"
    return _by_method(summary, title, summary["floor"], list(summary["floor"]["bound"]))


def detail_tables(summary: dict[str, Any]) -> list[Table]:
    """What the main table leaves out."""
    tables = [floor_table(summary)] if summary["floor"] else []
    tables += [_by_method(summary, title, summary["methods"], keys) for title, keys in FURTHER.items()]
    coverage = {
        method: {f"coverage_{part}": share for part, share in shares.items()}
        for method, shares in summary["held_out_coverage"].items()
        if shares
    }
    if coverage:
        title = "Coverage of the 90% bounds when they are scaled on other videos"
        tables.append(_by_method(summary, title, coverage, ("coverage_center", "coverage_angle")))
    for key, title in (
        ("steady_state", "Steady state: the second half of each track, when a causal filter has settled"),
        ("outside_kalman", "Frames that the Kalman box does not cover, which no other table counts"),
    ):
        if frames := summary[key]["frames"]:
            tables.append(_by_method(summary, f"{title} ({frames:,} frames)", summary[key]["methods"], HEADLINE))
    return tables


def failure_tables(summary: dict[str, Any]) -> list[Table]:
    """Bias against variation, and the error by group."""
    parts = {
        method: {f"{name.split('_')[0]} {part}": value for name, split in x.items() for part, value in split.items()}
        for method, x in summary["bias"].items()
    }
    tables = [_by_method(summary, "Error that is constant along a track, and the rest", parts, list(parts["noisy"]))]
    labels = [_label(summary, method) for method in summary["methods"]]
    for title, groups in summary["breakdowns"].items():
        rows = [
            [name, f"{x['frames']:,}", *("{E_pose:.3f} / {E_pose24:.3f}".format(**s) for s in x["methods"].values())]
            for name, x in groups.items()
        ]
        errors = [[s["E_pose24"] for s in x["methods"].values()] for x in groups.values()]
        best = frozenset((row, 2 + values.index(min(values))) for row, values in enumerate(errors))
        table = Table(f"E_pose / E_pose24 by {title}", [title, "frames", *labels], rows, best)
        tables.append(_ranked_fairly(summary, table))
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
