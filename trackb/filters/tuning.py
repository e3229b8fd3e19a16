"""Tune a classical method on ground truth. Center, rotation and dims do not interact, so each is searched for alone."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from trackb.filters import rts
from trackb.filters.frames import Measurements
from trackb.filters.self_tuning import SelfTuned
from trackb.geometry import labellings
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import angle_between, norm
from trackb.tracks.viewpoint import Viewpoint

# Each setting's least and greatest values, and the factor by which the search first moves it.
_SEARCH = {
    "span": (0.2, 300.0, 3.0), "outlier": (0.3, 100.0, 3.0), "stillness": (1e-3, 100.0, 9.0), "depth": (0.3, 30.0, 3.0),
    "cutoff": (1e-4, 10.0, 3.0), "beta": (1e-3, 100.0, 9.0),
    "leeway": (1.0, 1e8, 30.0), "pace": (1e-3, 1e3, 9.0), "patience": (1.0, 100.0, 3.0),
}  # fmt: skip
WORTHWHILE = 1e-3  # the share of the error that a move must save
MANY_TRACKS = 30  # from so many, it must also save two standard errors, or a few bad tracks would decide
Errors = Callable[[Any], Tensor]  # from a channel to each track's summed error [N]


def _better(error: Errors, trial: Any, than: Any) -> bool:
    saved = error(than) - error(trial)
    chance = 2 * saved.std() * len(saved) ** 0.5 if len(saved) >= MANY_TRACKS else 0.0
    return bool(saved.sum() > max(chance, WORTHWHILE * error(than).sum()))


def _descend(channel: Any, names: list[str], error: Errors) -> Any:
    """Coordinate descent on the logarithms of a channel's settings: all in long steps, then the first in short ones."""
    for name, power in [*((name, 1.0) for name in names), (names[0], 0.5)]:
        least, greatest, factor = _SEARCH[name]
        for step in (factor**power, factor**-power):
            start = channel
            while least <= (value := getattr(channel, name) * step) <= greatest:
                if not _better(error, trial := replace(channel, **{name: value}), channel):
                    break
                channel = trial
            if channel != start:
                break
    return channel


def tune(module: ModuleType, seen: Measurements, scored: Tensor) -> Any:
    """The module's settings with the least error on the `scored` frames. A part may be left to tune itself."""
    tracks = seen.tracks
    assert tracks.gt is not None
    gt, ranges = tracks.gt.to(torch.float64), Viewpoint.of(tracks).ranges(tracks)
    truth = gt if seen.T_world_given is None else gt.transform(seen.T_world_given)
    upright = seen.votes is not None and _flip_error(seen, gt, scored, True) < _flip_error(seen, gt, scored, False)
    if module is not rts:  # the causal filters give keyframes only
        seen, truth, ranges, scored = seen.keyframes, truth[seen.keys], ranges[seen.keys], scored[seen.keys]
    symmetries = labellings.PLAIN if seen.votes is None else labellings.ALL
    true_dims, own = truth.labelled_like(seen.boxes.R, symmetries).dims, SelfTuned(seen)
    errors: dict[str, Callable[[Tensor], Tensor]] = {
        "center": lambda center: norm(center - truth.center)[:, 0] / ranges,
        "dims": lambda dims: (dims / true_dims).log().abs().mean(-1),
        "rotation": lambda R: angle_between(R, truth.labelled_like(R, symmetries).R),
    }

    def search(part: str) -> Any:
        @cache
        def error(channel: Any) -> Tensor:
            self_tuned = channel is None and module is rts
            smoothed = getattr(own, part) if self_tuned else getattr(module, f"smooth_{part}")(seen, channel)
            return seen.tracks.sum(errors[part](smoothed).where(scored, 0))

        start = min(module.STARTS[part], key=lambda channel: float(error(channel).sum()))
        names = [entry.name for entry in fields(start) if entry.name != "depth" or part == "center"]
        best = _descend(start, names[:1] if part == "dims" else names, error)
        if module is rts:
            return None if _better(error, None, best) else best
        return best if _better(error, best, None) else None  # in doubt, the causal filter that cannot lag

    return module.Settings(**{part: search(part) for part in module.STARTS}, upright=upright)


def _flip_error(seen: Measurements, gt: Boxes, scored: Tensor, upright: bool) -> float:
    R = seen.to_camera(seen.boxes, upright).to(torch.float64).labelled_like(gt.R, labellings.FLIPS).R
    return float(angle_between(R, gt.R)[scored].mean())
