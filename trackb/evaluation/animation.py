"""A track's boxes in 3D with a time slider, as a Plotly figure."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from trackb.evaluation.figures import colour
from trackb.geometry.boxes import Boxes

MAX_FRAMES = 150
_EDGES = [0, 1, 3, 2, 0, 4, 5, 1, 5, 7, 3, 7, 6, 2, 6, 4]  # one stroke along all twelve edges
_AXES = {"x": 0, "y": 2, "z": 1}  # Plotly's z is up, so it shows our y, reversed


def animation(seconds: Tensor, boxes: Mapping[str, Boxes]) -> dict[str, Any]:
    """The figure, as JSON data. The view holds still if the track fits it, and otherwise follows the object."""
    shown = torch.arange(0, len(seconds), math.ceil(len(seconds) / MAX_FRAMES))
    strokes = {name: box[shown].corners()[:, _EDGES].double() for name, box in boxes.items()}
    guides = torch.stack([strokes[name] for name in ("truth", "model") if name in strokes], 1).flatten(1, 2)
    low, high = guides.nan_to_num(math.inf).amin(1), guides.nan_to_num(-math.inf).amax(1)
    span, whole = (high - low).amax(-1).clamp_min(0).median(), (high.amax(0) - low.amin(0)).amax()
    middle, half = (low + high) / 2, 0.9 * span
    if whole < 3.5 * span:
        middle, half = ((low.amin(0) + high.amax(0)) / 2).expand_as(low), 0.6 * whole
    digits = 3 - math.floor(math.log10(span)) if 0 < span < math.inf else 3

    def points(path: Tensor) -> dict[str, Any]:
        return {axis: path[:, k].round(decimals=digits).tolist() for axis, k in _AXES.items()}

    def scene(frame: int) -> dict[str, Any]:
        ends = middle[frame, :, None] + half * torch.tensor([[-1, 1], [1, -1], [-1, 1]])
        return {
            f"{axis}axis": {"range": ends[k].tolist(), "title": {"text": f"{'xyz'[k]} (m)"}}
            for axis, k in _AXES.items()
        }

    def line(name: str, width: int) -> dict[str, Any]:
        return {
            "type": "scatter3d",
            "mode": "lines",
            "name": name,
            "legendgroup": name,
            "line": {"color": colour(name), "width": width},
        }

    def play(frames: Any, milliseconds: int) -> list[Any]:
        return [frames, {"mode": "immediate", "fromcurrent": True, "frame": {"duration": milliseconds, "redraw": True}}]

    paths = [
        line(name, 1) | points(box.center[shown].double()) | {"showlegend": False}
        for name, box in boxes.items()
        if name != "noisy"
    ]
    steps = [
        {"label": f"{time:.1f}", "method": "animate", "args": play([str(n)], 0)}
        for n, time in enumerate(seconds[shown].tolist())
    ]
    buttons = [
        {"label": "Play", "method": "animate", "args": play(None, 80)},
        {"label": "Pause", "method": "animate", "args": play([None], 0)},
    ]
    return {
        "data": [line(name, 3 if name == "noisy" else 5) | points(stroke[0]) for name, stroke in strokes.items()]
        + paths,
        "frames": [
            {
                "name": str(n),
                "data": [{"type": "scatter3d"} | points(x[n]) for x in strokes.values()],
                "layout": {"scene": scene(n)},
            }
            for n in range(len(shown))
        ],
        "layout": {
            "height": 600,
            "margin": {"l": 0, "r": 0, "t": 0, "b": 110},
            "legend": {"orientation": "h", "x": 0, "y": 1},
            "uirevision": "kept",
            "scene": scene(0)
            | {"aspectmode": "cube", "camera": {"eye": {"x": 0.9, "y": -1.8, "z": 0.6}, "center": {"z": -0.12}}},
            "sliders": [{"steps": steps, "x": 0.16, "len": 0.82, "currentvalue": {"suffix": " s"}, "minorticklen": 0}],
            "updatemenus": [
                {"type": "buttons", "direction": "left", "buttons": buttons, "x": 0, "y": -0.08, "xanchor": "left"}
            ],
        },
    }
