"""Self-contained HTML pages, and the numbers that their scripts draw. templates/ has the scripts."""

import base64
import json
import math
from collections.abc import Mapping
from typing import Any

import jinja2
import torch
from markupsafe import Markup
from torch import Tensor

from trackb.evaluation.curves import PANELS, UNTICKED, Curves
from trackb.evaluation.palette import colour


class PackedCurves:
    """Curves as track.js reads them: for each track, one run of float32 for each column.

    Args:
        curves: Of any number of tracks.
        camera: [F, 3] the camera's place among the boxes; NaN where it is unknown.
    """

    def __init__(self, curves: Curves, camera: Tensor) -> None:
        self.curves, tracks = curves, curves.tracks
        frames = {"keyframe": tracks.measured, "unscored": curves.unscored, "after_hole": curves.after_hole}
        sources = {"": {"seconds": tracks.seconds} | frames, "camera": dict(zip("xyz", camera.T))} | curves.sources
        self.columns = [(source, quantity) for source, values in sources.items() for quantity in values]
        # Centers are stored from each track's first, since float32 cannot hold map coordinates.
        self._offsets = {axis: tracks.noisy.center[tracks.starts, k].double() for k, axis in enumerate("xyz")}
        self._values = torch.empty(len(self.columns), tracks.frames, dtype=torch.float32)
        for run, (source, quantity) in zip(self._values, self.columns):
            offset = self._offsets[quantity][tracks.track] if quantity in self._offsets else 0
            run.copy_(sources[source][quantity].double() - offset)

    def track(self, number: int, first_second: float = 0.0) -> dict[str, Any]:
        """One track, whose clock reads `first_second` at its first frame."""
        start = int(self.curves.tracks.starts[number])
        values = self._values[:, start : start + int(self.curves.tracks.lengths[number])]
        return {
            "offsets": {"seconds": first_second} | {axis: float(x[number]) for axis, x in self._offsets.items()},
            "values": base64.b64encode(values.numpy().astype("<f4").tobytes()).decode(),
        }


def viewer_data(packed: PackedCurves, labels: Mapping[str, str], up: Tensor) -> dict[str, Any]:
    """What viewer.js needs beside a packed track."""
    curves = packed.curves
    sources = [
        {"key": key, "label": labels.get(key, key), "colour": colour(key), "shown": key not in UNTICKED}
        for key in curves.sources
    ]
    return {"sources": sources, "guide": curves.guide, "columns": packed.columns, "panels": PANELS, "up": up.tolist()}


def without_nan(value: Any) -> Any:
    """Data as JSON allows it: None in place of a number that is not finite."""
    if isinstance(value, dict):
        return {key: without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def script_json(value: Any) -> Markup:
    """JSON that cannot end the script element that holds it."""
    return Markup(json.dumps(without_nan(value), separators=(",", ":")).replace("<", r"\u003c"))


def render(template: str, **values: Any) -> str:
    """A page with everything inlined. Every value is escaped."""
    loader = jinja2.PackageLoader("trackb.evaluation")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["json"] = script_json
    environment.globals["source"] = lambda name: Markup(loader.get_source(environment, name)[0])
    return environment.get_template(template).render(**values)
