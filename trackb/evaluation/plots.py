"""The report's overview plots as data, which the page and the saved figures both draw."""

from dataclasses import dataclass

import numpy as np
import torch

from trackb.corpus.columns import FLOOR_COLUMNS
from trackb.evaluation.methods import Evaluation
from trackb.evaluation.terms import with_unit

SMALLEST_ERROR = 1e-5  # a logarithmic axis has no place for zero
RANGE_BINS = 8


@dataclass(frozen=True)
class Plot:
    """One panel, with a line (x, y) for each method."""

    title: str
    x_label: str
    lines: dict[str, tuple[list[float], list[float]]]
    log_x: bool = False
    log_y: bool = False


def distributions(evaluation: Evaluation) -> list[Plot]:
    """For four metrics, the share of frames at or under each value."""
    shares, frames, plots = np.linspace(0.01, 0.995, 100), evaluation.tracks.scored, []
    for key in ("E_pose", "E_pose24", "E_t", "IoU"):
        lines = {
            name: (np.quantile(x.values[key][frames].numpy(), shares).clip(SMALLEST_ERROR).tolist(), shares.tolist())
            for name, x in evaluation.methods.items()
        }
        plots.append(Plot("cumulative share of frames", with_unit(key), lines, log_x=key != "IoU"))
    return plots


def floor(evaluation: Evaluation) -> list[Plot]:
    """RMS center and angle error against range, for each method and for the sensor's bound."""
    tracks = evaluation.tracks
    errors = {name: [x.comparison.distance, x.comparison.angle24] for name, x in evaluation.methods.items()}
    errors["bound"] = [tracks.extras[name] for name in FLOOR_COLUMNS]
    ranges, frames = evaluation.methods["noisy"].comparison.ranges, tracks.scored.nonzero()[:, 0]
    bins = frames[ranges[frames].argsort()].tensor_split(min(RANGE_BINS, len(frames)))

    def line(error: torch.Tensor) -> tuple[list[float], list[float]]:
        return [float(ranges[x].mean()) for x in bins], [float(error[x].square().mean().sqrt()) for x in bins]

    centers = {name: line(distance) for name, (distance, _) in errors.items()}
    angles = {name: line(angle.rad2deg()) for name, (_, angle) in errors.items()}
    return [
        Plot("RMS center error (m)", "range (m)", centers, log_y=True),
        Plot("RMS angle (°)", "range (m)", angles, log_y=True),
    ]
