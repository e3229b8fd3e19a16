"""Figures to save, in Matplotlib."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from torch import Tensor

from trackb.evaluation.curves import PANELS, UNTICKED, Curves
from trackb.evaluation.palette import colour
from trackb.evaluation.plots import Plot

DPI = 130
WIDTH = 11  # inches, as are the margins
_LEFT, _RIGHT, _BOTTOM, _BETWEEN, _LEGEND_ROW, _TITLE = 0.65, 0.15, 0.55, 0.65, 0.28, 0.35
_LEGEND_CHARACTERS = 130  # in one row, counting a line's sample as eight
MAX_POINTS = 3000  # of one line
TRACK_ROWS = ("error", "center", "sides")


def _panels(rows: int, columns: int, height: float, handles: Sequence[Line2D], gap: float = 0.4) -> tuple[Figure, Any]:
    """A grid under a legend, with `gap` between rows.

    Margins and labels have fixed places: finding them takes longer than drawing.
    """
    widest = 8 + max(len(str(handle.get_label())) for handle in handles)
    fit = sum(8 + len(str(handle.get_label())) for handle in handles) <= _LEGEND_CHARACTERS
    across = len(handles) if fit else max(1, _LEGEND_CHARACTERS // widest)
    top = _LEGEND_ROW * math.ceil(len(handles) / across) + _TITLE
    figure = Figure((WIDTH, total := height + top))
    width, tall = (
        (WIDTH - _LEFT - _RIGHT + _BETWEEN) / columns - _BETWEEN,
        (height - _BOTTOM + gap) / rows - gap,
    )
    margins = {"left": _LEFT / WIDTH, "right": 1 - _RIGHT / WIDTH, "bottom": _BOTTOM / total, "top": 1 - top / total}
    gaps = {"wspace": _BETWEEN / width, "hspace": gap / tall}
    axes = figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins | gaps)
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.tick_params(left=False, bottom=False)
        panel.xaxis.set_label_coords(0.5, -0.3 / tall)
        panel.yaxis.set_label_coords(-0.5 / width, 0.5)
        panel.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        panel.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    for text in figure.legend(handles=handles, loc="upper center", ncols=across, frameon=False).get_texts():
        text.set_parse_math(False)  # a run's name is the user's text
    return figure, axes


def save(figure: Figure, path: Path) -> None:
    """As PNG or PDF, by the path's suffix."""
    quick: dict[str, Any] = {"pil_kwargs": {"compress_level": 2}} if path.suffix == ".png" else {}
    figure.savefig(path, dpi=DPI, **quick)


def _title(panel: Axes, title: str) -> None:
    panel.set_title(title, y=1, size="medium")


def _style(method: str) -> dict[str, Any]:
    width = 2.2 if method.startswith("model") else 1.2
    return {"color": colour(method), "lw": width, "ls": "--" if method == "bound" else "-"}


def _logarithmic(axis: Any) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 3) if high > 10 * low else (1, 2, 3, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def overview_figure(plots: Sequence[Plot], labels: Mapping[str, str]) -> Figure:
    """Plots side by side."""
    handles = [Line2D([], [], label=labels.get(method, method), **_style(method)) for method in plots[0].lines]
    figure, axes = _panels(1, len(plots), 2.8, handles)
    for panel, plot in zip(axes.flat, plots):
        for method, (xs, ys) in plot.lines.items():
            panel.plot(xs, ys, **_style(method))
        _title(panel, plot.title)
        panel.set_xlabel(plot.x_label)
        if plot.log_x:
            panel.set_xscale("log")
            _logarithmic(panel.xaxis)
        if plot.log_y:
            panel.set_yscale("log")
            _logarithmic(panel.yaxis)
    return figure


def _draw_track(panel: Axes, curves: Curves, track: int, quantity: str, styles: Mapping[str, dict[str, Any]]) -> None:
    tracks = curves.tracks
    frames = tracks.frames_of(torch.tensor([track]))
    keyframes, frames = (x[:: max(1, len(x) // MAX_POINTS)] for x in (frames[tracks.measured[frames]], frames))
    holes = curves.after_hole[frames].nonzero()[:, 0].numpy()

    def line(values: Tensor) -> list[np.ndarray]:
        return [np.insert(x[frames].numpy(), holes, np.nan) for x in (tracks.seconds, values)]

    for method, style in styles.items():
        values = curves.sources[method]
        if method != "noisy" and quantity in values:
            panel.plot(*line(values[quantity]), **style)
        if f"{quantity}_bound" in values:
            panel.plot(*line(values[f"{quantity}_bound"]), "--", color=colour(method), lw=1)
    panel.relim()
    low, high = panel.dataLim.intervaly
    panel.plot(tracks.seconds[keyframes], curves.sources["noisy"][quantity][keyframes], zorder=1, **styles["noisy"])
    panel.autoscale()
    if high > low:  # the noisy box's wildest points would flatten the rest
        panel.set_ylim(*np.clip(panel.get_ylim(), low - 2 * (high - low), high + 2 * (high - low)))
    if quantity not in PANELS["center"]:
        top = 1.05 * panel.get_ylim()[1]
        panel.set_ylim(-0.03 * top, top)


def track_figures(curves: Curves, labels: Mapping[str, str]) -> Iterator[Figure]:
    """Each track's errors, center and sides over time. One figure is redrawn, so save it before taking the next."""
    styles = {method: _style(method) for method in curves.sources if method not in UNTICKED}
    styles["noisy"] |= {"ls": "", "marker": ".", "ms": 4}
    handles = [Line2D([], [], label=labels.get(method, method), **style) for method, style in styles.items()]
    if "distance_bound" in curves.sources["model"]:
        handles.append(Line2D([], [], label="90% bound", color=colour("model"), lw=1, ls="--"))
    titles = {quantity: title for row in TRACK_ROWS for quantity, title in PANELS[row].items()}
    figure, axes = _panels(len(TRACK_ROWS), 3, 5.4, handles)
    for panel, title in zip(axes.flat, titles.values()):
        _title(panel, title)
    for panel in axes[:-1].flat:
        panel.xaxis.set_visible(False)
    for panel in axes[-1]:
        panel.set_xlabel("seconds")
        panel.xaxis.grid(False)
    for track in range(len(curves.tracks)):
        for panel, quantity in zip(axes.flat, titles):
            for drawn in list(panel.lines):
                drawn.remove()
            _draw_track(panel, curves, track, quantity, styles)
        yield figure


def bound_figure(sweeps: Mapping[str, tuple[Tensor, Tensor, Tensor]]) -> Figure:
    """For each sweep, its values [n] and the joint and one-at-a-time bounds [n, 3] on x, z and yaw."""
    styles: dict[str, dict[str, Any]] = {
        "jointly": {"color": colour("model")},
        "one at a time": {"color": colour("kalman"), "ls": "--"},
        "unbounded": {"color": "black", "ls": "", "marker": "^"},
    }
    handles = [Line2D([], [], label=name, **style) for name, style in styles.items()]
    figure, axes = _panels(len(sweeps), 3, 5.8, handles, gap=1.0)
    for panels, (title, (at, joint, alone)) in zip(axes, sweeps.items()):
        for k, (panel, name) in enumerate(zip(panels, ("x, across the view (m)", "z, along it (m)", "yaw (°)"))):
            scale, lost = 180 / math.pi if k == 2 else 1, joint[:, k].isinf()
            panel.plot(at, scale * joint[:, k], **styles["jointly"])
            panel.plot(at, scale * alone[:, k], **styles["one at a time"])
            panel.plot(at[lost], [0.97] * int(lost.sum()), transform=panel.get_xaxis_transform(), **styles["unbounded"])
            _title(panel, name)
            if alone[:, k].isfinite().any():
                panel.set_yscale("log")
        panels[1].set_xlabel(title)
    return figure
