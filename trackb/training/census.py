"""What a new model takes from the training videos: its categories, their dims, and how far to trust the labels."""

from collections import Counter, defaultdict
from typing import Literal

import torch
from torch import Tensor

from trackb.config import Prior
from trackb.geometry.labellings import FLIPS, nearest_labelling
from trackb.models.groups import width
from trackb.models.shapes import Usual, usual_dims
from trackb.tracks.tracks import Tracks

MIN_CATEGORY_TRACKS, MIN_CATEGORY_VIDEOS, MAX_CATEGORIES = 8, 3, 2048
RIGHT, MOSTLY_RIGHT = 0.9, 0.75  # shares of keyframes, from which the input's axis order is trusted
_ORDERS = 6


class Census:
    """Counts that are added up shard by shard."""

    def __init__(self) -> None:
        self._tracks: Counter[str] = Counter()
        self._videos: dict[str, set[str]] = defaultdict(set)
        self._dims: dict[str, Tensor] = defaultdict(lambda: torch.zeros(width(Usual) + 1))  # sums, and then a count
        # Keyframes: in all, with the ground truth's axis order, and on tracks where that order is the commonest.
        self._orders = {"noisy": torch.zeros(3), "kalman": torch.zeros(3)}

    def add(self, tracks: Tracks) -> None:
        """Count some training tracks."""
        assert tracks.gt is not None
        self._tracks.update(filter(None, tracks.category))
        for category, video in zip(tracks.category, tracks.video_id):
            self._videos[category].add(video)
        known = tracks.annotated[:, None]
        sums = tracks.sum(torch.cat([usual_dims(tracks.gt.dims.float()), torch.ones_like(known)], -1) * known)
        for category, means in zip(tracks.category, sums / sums[:, -1:].clamp_min(1)):
            self._dims[category] += means
        keys = tracks.measured & tracks.scored
        for source, boxes in (("noisy", tracks.noisy), ("kalman", tracks.kalman or tracks.noisy)):
            order = nearest_labelling(boxes.R[keys], tracks.gt.R[keys]) // FLIPS
            counts = torch.bincount(_ORDERS * tracks.track[keys] + order, minlength=_ORDERS * len(tracks))
            counts = counts.view(-1, _ORDERS)
            mostly_right = counts[counts.argmax(-1) == 0]
            self._orders[source] += torch.stack([counts.sum(), counts[:, 0].sum(), mostly_right.sum()])

    @property
    def videos(self) -> int:
        """How many have been counted."""
        return len(set().union(*self._videos.values()))

    def label_policy(self, prior: Prior) -> Literal["honest", "majority", "learned"]:
        """The least that these labels need. A learned order overfits a small corpus whose labels were right."""
        keyframes, right, mostly_right = self._orders["kalman" if prior == "kalman" else "noisy"].tolist()
        if right >= RIGHT * keyframes:
            return "honest"
        return "majority" if mostly_right >= MOSTLY_RIGHT * keyframes else "learned"

    def usual_dims(self, vocabulary: list[str]) -> Tensor:
        """[1 + categories, width(Usual)] the means over all tracks, and then over those of each category."""
        sums = torch.stack([torch.stack([*self._dims.values()]).sum(0), *(self._dims[name] for name in vocabulary)])
        return sums[:, :-1] / sums[:, -1:].clamp_min(1)

    def vocabulary(self) -> list[str]:
        """The categories that are common enough for a model to learn from."""
        return sorted(
            name
            for name, tracks in self._tracks.most_common(MAX_CATEGORIES)
            if tracks >= MIN_CATEGORY_TRACKS and len(self._videos[name]) >= MIN_CATEGORY_VIDEOS
        )
