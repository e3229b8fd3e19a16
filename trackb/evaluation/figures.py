"""Flat figures, in Matplotlib. None holds users' text, which goes in the captions around them."""

import io
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from torch import Tensor

from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import angle_between, matrix_to_rotvec

# Okabe and Ito's palette, which survives colour blindness.
_COLOURS = {
    "truth": "#000000", "bound": "#000000", "noisy": "#b0b0b0", "kalman": "#e69f00", "rts": "#009e73",
    "one_euro": "#cc79a7", "ukf": "#56b4e9", "model": "#0072b2",
}  # fmt: skip
_FURTHER_MODELS = ("#d55e00", "#7b3294", "#8c510a", "#b8a800")
MAX_POINTS = 3000


def colour(method: str) -> str:
    """A method's colour, the same in every picture."""
    return _COLOURS.get(method) or _FURTHER_MODELS[(int(method.rpartition("_")[2]) - 2) % len(_FURTHER_MODELS)]


def encode(figure: Figure, kind: str) -> bytes:
    """The figure as a png, pdf or svg file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=130)
    return buffer.getvalue()


def _panels(rows: int, columns: int, height: float) -> tuple[Figure, Any]:
    figure = Figure((11, height), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False)
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def _legend(figure: Figure) -> Figure:
    handles = {label: handle for panel in figure.axes for handle, label in zip(*panel.get_legend_handles_labels())}
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=8, frameon=False)
    return figure


def distributions(values: Mapping[str, Mapping[str, Tensor]]) -> Figure:
    """For each metric, the share of frames at or under each value, for each method."""
    figure, axes = _panels(1, len(values), 3.2)
    shares = np.linspace(0.01, 0.995, 200)
    for panel, (key, methods) in zip(axes.flat, values.items()):
        for method, frames in methods.items():
            curve = np.quantile(frames.numpy(), shares).clip(1e-5)
            panel.plot(curve, shares, color=colour(method), label=method, lw=2.2 if "model" in method else 1.2)
        panel.set(xlabel=key, xscale="linear" if key == "IoU" else "log", ylim=(0, 1))
        panel.tick_params(which="minor", labelbottom=False)
        panel.xaxis.set_major_formatter("{x:g}")
        if key != "IoU" and panel.get_xlim()[1] < 100 * panel.get_xlim()[0]:
            panel.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes[0, 0].set_ylabel("share of frames")
    return _legend(figure)


def track_curves(seconds: Tensor, measured: Tensor, boxes: Mapping[str, Boxes], symmetric: bool) -> Figure:
    """One track over time: its center, and its rotation and size against the truth or, without one, the model."""
    figure, axes = _panels(2, 3, 4.6)
    guide, stride = boxes.get("truth") or boxes["model"], math.ceil(len(seconds) / MAX_POINTS)
    first = guide.R[guide.R.isfinite().all(-1).all(-1).long().argmax()]
    for method, box in boxes.items():
        box = box.labelled_like(guide.R) if symmetric else box
        turned = matrix_to_rotvec(box.R @ first.mT).norm(dim=-1).rad2deg()
        curves = [*box.center.T, turned, angle_between(box.R, guide.R).rad2deg(), box.dims.prod(-1) ** (1 / 3)]
        shown = (measured if method == "noisy" else torch.ones_like(measured)).nonzero()[::stride, 0]
        style: dict[str, Any] = (
            {"ls": "", "marker": ".", "ms": 4} if method == "noisy" else {"lw": 1.2 + (method == "model")}
        )
        for panel, curve in zip(axes.flat, curves):
            panel.plot(seconds[shown], curve[shown], color=colour(method), label=method, **style)
    against = "truth" if "truth" in boxes else "model"
    for panel, name in zip(axes.flat, ("x (m)", "y (m)", "z (m)", "turned (°)", f"angle to {against} (°)", "size (m)")):
        panel.set_ylabel(name)
        panel.ticklabel_format(useOffset=False)
        lines = np.concatenate([line.get_ydata() for line in panel.lines if line.get_label() != "noisy"])
        if np.isfinite(lines).any():  # the noisy box's wildest points would flatten the rest
            low, high = np.nanmin(lines), np.nanmax(lines)
            room = high - low + 1e-3 * abs(high) + 1e-6
            panel.set_ylim(max(panel.get_ylim()[0], low - room), min(panel.get_ylim()[1], high + room))
    for panel in axes[1]:
        panel.set_xlabel("seconds")
    return _legend(figure)


def floor_figure(ranges: Tensor, errors: Mapping[str, tuple[Tensor, Tensor]]) -> Figure:
    """RMS center and angle error against range, for each method and for the bound."""
    figure, axes = _panels(1, 2, 3.4)
    bins = ranges.argsort().tensor_split(min(8, len(ranges)))
    for method, (distance, angle) in errors.items():
        for panel, error in zip(axes.flat, (distance, angle.rad2deg())):
            curve = [error[members].square().mean().sqrt() for members in bins]
            style = "--" if method == "bound" else "-"
            panel.plot([ranges[members].mean() for members in bins], curve, style, color=colour(method), label=method)
    for panel, name in zip(axes.flat, ("RMS center error (m)", "RMS angle (°)")):
        panel.set(xlabel="range (m)", ylabel=name, yscale="log")
    return _legend(figure)


def bound_figure(sweeps: Mapping[str, tuple[Tensor, Tensor, Tensor]]) -> Figure:
    """For each sweep, its values [n] and the joint and one-at-a-time bounds [n, 3] on x, z and yaw."""
    figure, axes = _panels(len(sweeps), 3, 6)
    for panels, (title, (at, joint, alone)) in zip(axes, sweeps.items()):
        for k, (panel, name) in enumerate(zip(panels, ("x, across the view (m)", "z, along it (m)", "yaw (°)"))):
            scale, lost = 180 / math.pi if k == 2 else 1, joint[:, k].isinf()
            panel.plot(at, scale * joint[:, k], color=colour("model"), label="jointly")
            panel.plot(at, scale * alone[:, k], "--", color=colour("kalman"), label="one at a time")
            panel.plot(
                at[lost], [0.97] * int(lost.sum()), "^k", transform=panel.get_xaxis_transform(), label="unbounded"
            )
            panel.set(ylabel=name, yscale="log" if alone[:, k].isfinite().any() else "linear")
        panels[1].set_xlabel(title)
    return _legend(figure)
