"""What a new model takes from the training videos: its categories, and how far to trust the input's labels."""

from collections import Counter, defaultdict
from typing import Literal

import torch

from trackb.config import Prior
from trackb.geometry.labellings import FLIPS, nearest_labelling
from trackb.tracks.tracks import Tracks

MIN_CATEGORY_TRACKS, MIN_CATEGORY_VIDEOS, MAX_CATEGORIES = 8, 3, 2048
RIGHT, MOSTLY_RIGHT = 0.9, 0.75  # shares of keyframes, from which the input's axis order is trusted
_ORDERS = 6


class Census:
    """Counts that are added up shard by shard."""

    def __init__(self) -> None:
        self._tracks: Counter[str] = Counter()
        self._videos: dict[str, set[str]] = defaultdict(set)
        # Keyframes: in all, with the ground truth's axis order, and on tracks where that order is the commonest.
        self._orders = {"noisy": torch.zeros(3), "kalman": torch.zeros(3)}

    def add(self, tracks: Tracks) -> None:
        """Count some training tracks."""
        assert tracks.gt is not None
        self._tracks.update(filter(None, tracks.category))
        for category, video in zip(tracks.category, tracks.video_id):
            self._videos[category].add(video)
        keys = tracks.measured & tracks.scored
        for source, boxes in (("noisy", tracks.noisy), ("kalman", tracks.kalman or tracks.noisy)):
            order = nearest_labelling(boxes.R[keys], tracks.gt.R[keys]) // FLIPS
            counts = torch.bincount(_ORDERS * tracks.track[keys] + order, minlength=_ORDERS * len(tracks))
            counts = counts.view(-1, _ORDERS)
            mostly_right = counts[counts.argmax(-1) == 0]
            self._orders[source] += torch.stack([counts.sum(), counts[:, 0].sum(), mostly_right.sum()])

    def label_policy(self, prior: Prior) -> Literal["honest", "majority", "learned"]:
        """The least that these labels need. A learned order overfits a small corpus whose labels were right."""
        keyframes, right, mostly_right = self._orders["kalman" if prior == "kalman" else "noisy"].tolist()
        if right >= RIGHT * keyframes:
            return "honest"
        return "majority" if mostly_right >= MOSTLY_RIGHT * keyframes else "learned"

    def vocabulary(self) -> list[str]:
        """The categories that are common enough for a model to learn from."""
        return sorted(
            name
            for name, tracks in self._tracks.most_common(MAX_CATEGORIES)
            if tracks >= MIN_CATEGORY_TRACKS and len(self._videos[name]) >= MIN_CATEGORY_VIDEOS
        )
