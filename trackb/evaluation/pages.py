"""Self-contained HTML pages, and the pictures of one track that both kinds show."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jinja2
import torch
from matplotlib.figure import Figure
from plotly.offline import get_plotlyjs

from trackb.evaluation.animation import animation
from trackb.evaluation.figures import track_curves
from trackb.geometry.boxes import Boxes
from trackb.tracks.tracks import Tracks


@dataclass(frozen=True)
class TrackView:
    """One track's curves and 3D animation."""

    title: str
    caption: str
    curves: Figure
    animation: dict[str, Any]


def track_view(
    title: str,
    caption: str,
    tracks: Tracks,
    track: int,
    smoothed: Mapping[str, Boxes],
    symmetric: bool,
    world: bool = False,
) -> TrackView:
    """Picture a track's noisy, Kalman and true boxes beside `smoothed` ones [F], the first of which is `model`."""
    frames = tracks.frames_of(torch.tensor([track]))
    boxes = {"noisy": tracks.noisy[frames]}
    for name, source, valid in (("kalman", tracks.kalman, tracks.kalman_valid), ("truth", tracks.gt, tracks.gt_valid)):
        if source is not None and valid is not None and valid[frames].any():
            boxes[name] = source[frames].only(valid[frames])
    boxes |= {name: box[frames] for name, box in smoothed.items()}
    if world and tracks.extrinsics is not None:
        boxes = {name: box.transform(tracks.extrinsics[frames]) for name, box in boxes.items()}
    seconds, words = tracks.seconds[frames], [tracks.name(track), tracks.category[track], caption]
    curves = track_curves(seconds, tracks.measured[frames], boxes, symmetric)
    return TrackView(title, " · ".join(dict.fromkeys(filter(None, words))), curves, animation(seconds, boxes))


def render(template: str, **values: Any) -> str:
    """A page with everything inlined. Every value is escaped."""
    loader = jinja2.PackageLoader("trackb.evaluation")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["png"] = lambda data: "data:image/png;base64," + base64.b64encode(data).decode()
    return environment.get_template(template).render(plotly=get_plotlyjs(), **values)
