"""A smoother in stages. Closed forms do the geometry; at each stage a transformer reads cues about the estimate so far,
and sets the controls of a head that makes the next. docs/model.md has the diagram.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Protocol

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import gelu, layer_norm

from trackb.batching.batch import STRIDE, Batch
from trackb.config import ModelConfig, Prior
from trackb.errors import InputError
from trackb.geometry import labellings
from trackb.geometry.columnwise import to_columns, to_rows
from trackb.geometry.pose import Pose
from trackb.models.base import Prediction, TrackModel
from trackb.models.blocks import Block, Linear, attention_bias, linear, zero_linear
from trackb.models.scene import SceneContext, SceneSums
from trackb.models.shapes import CategoryShapes
from trackb.models.time_encoding import Phases, Rotary
from trackb.models.timeline import Timeline, per_frame
from trackb.tracks import alignment
from trackb.tracks.tracks import Tracks

FRAME_WIDTH = 64
CATEGORY_GAIN = 4  # so that an embedding, which few tracks train, learns as fast as the layers that all do


class Head(Protocol):
    """The closed-form side of a staged model. It is made for one batch, and holds the estimate so far.

    The batch's N cells are columns, in poses too.
    """

    def cues(self) -> list[Tensor]:
        """What the next stage reads: groups [C, N], of `cue_width` channels in all."""

    def refine(self, fast: Tensor, slow: Tensor, last: bool) -> Pose:
        """The next estimate, from controls for each frame [fast_width, N] and token [N / STRIDE, slow_width]."""

    def log_bounds(self) -> Tensor:
        """[2, N] the last estimate's 90% bounds."""


class Stage(nn.Module):
    """Frames are embedded, pooled four to a token for the transformer, and read out one by one again."""

    def __init__(self, config: ModelConfig, cue_width: int, fast_width: int, slow_width: int) -> None:
        super().__init__()
        width, layers = config.width, config.layers // config.stages
        self.read = nn.Linear(cue_width, FRAME_WIDTH + width)
        self.blocks = nn.ModuleList(Block(width, config.heads, expansion=2) for _ in range(layers))
        self.contexts = nn.ModuleList(SceneContext(width) for _ in range(layers if config.scene else 0))
        self.norm, self.spread = nn.LayerNorm(width), Linear(width, FRAME_WIDTH)
        self.gather = Linear(width, width)
        self.fast, self.slow = zero_linear(FRAME_WIDTH, fast_width), zero_linear(width, slow_width)

    def forward(
        self, cues: Tensor, tokens: Tensor, share: Tensor, bias: Tensor, rotary: Rotary, scene: SceneSums | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """New tokens, the fast controls for each frame, and the slow controls for each token."""
        if torch.is_autocast_enabled(cues.device.type):
            cues = cues.to(torch.get_autocast_dtype(cues.device.type))  # once for both products
        # Two products, because what follows is slow on slices of one.
        layers = zip(*(x.split_with_sizes([FRAME_WIDTH, tokens.shape[-1]]) for x in (self.read.weight, self.read.bias)))
        frames, pooled = (linear(cues, *layer).view(*tokens.shape[:2], STRIDE, -1) for layer in layers)
        tokens = tokens + self.gather((gelu(pooled) * share.to(pooled.dtype)).sum(2))
        for depth, block in enumerate(self.blocks):
            tokens = block(tokens, bias, rotary)
            if len(self.contexts):
                tokens = self.contexts[depth](tokens, scene)
        summary = self.norm(tokens)
        fast = self.fast(gelu(frames + self.spread(summary)[:, :, None]))
        with torch.autocast(tokens.device.type, enabled=False):  # these move the box, and bf16 would quantise it
            slow = self.slow(summary.float())
        return tokens, to_columns(fast.float()), slow.flatten(0, 1)


class StagedModel(TrackModel):
    """Everything but the head: label alignment, the stages, and the naming of the axes."""

    label_free = True
    cue_width: ClassVar[int]
    fast_width: ClassVar[int]
    slow_width: ClassVar[int]
    longest_period: ClassVar[float]  # of the rotary encoding, in frames
    trusts_labels: ClassVar[bool]  # whether a track's labels stand unless it shows a renaming

    def __init__(self, config: ModelConfig, prior: Prior, symmetric: bool = True, vocabulary: Sequence[str] = ()):
        if config.layers % config.stages:
            raise InputError("--model.layers must be a multiple of --model.stages.")
        super().__init__(config, prior, symmetric, vocabulary if config.categories else ())
        self.phases = Phases(config.width // config.heads // 2, shortest=12, longest=self.longest_period)
        self.categories = nn.Parameter(torch.zeros(1 + len(self.vocabulary), config.width))
        widths = self.cue_width, self.fast_width, self.slow_width
        self.stages = nn.ModuleList(Stage(config, *widths) for _ in range(config.stages))
        self.expects_upright = symmetric and self.trusts_labels  # even if `symmetric` is switched off later
        self.shapes = CategoryShapes(len(self.categories)) if config.shapes else None
        self.naming = None
        if config.labels in ("learned", "auto") and symmetric:
            orders = labellings.AXIS_ORDERS
            self.naming = nn.Sequential(
                nn.Linear(config.width + orders, FRAME_WIDTH), nn.GELU(), zero_linear(FRAME_WIDTH, orders)
            )

    def head(self, batch: Batch, timeline: Timeline, scene: SceneSums | None) -> Head:
        """The head for one batch, with its first estimate made."""
        raise NotImplementedError

    def know_categories(self, usual: Tensor) -> None:
        if self.shapes is not None:
            self.shapes.usual.copy_(usual)

    def prepare(self, tracks: Tracks) -> Tracks:
        """Align the labels, and replace whatever lies between keyframes by interpolation."""
        tracks = super().prepare(tracks)
        noisy, kalman, valid, known = tracks.noisy, tracks.kalman, tracks.kalman_valid, tracks.measured
        if kalman is not None and valid is not None:
            # The Kalman box stands in for the keyframes if it is the only prior, or if a track has none.
            lean = (tracks.any(valid) & (~tracks.any(known) | (self.prior == "kalman")))[tracks.track]
            noisy, known = kalman.where(lean, noisy), torch.where(lean, valid, known)
        places = {name: place for place, name in enumerate(self.vocabulary, 1)}
        extras = {"category": torch.tensor([places.get(name, 0) for name in tracks.category])[tracks.track]}
        trusting = self.trusts_labels and self.naming is None
        if self.symmetric:
            labelling = alignment.align(tracks, noisy, known, self.config.labels == "honest", trusting)
            noisy = noisy.relabel(labelling) if labelling.any() else noisy
            extras["labelling"] = labellings.INVERSE[labelling]
            votes = alignment.count_votes(tracks, extras["labelling"], known)
            extras["order_votes"] = votes.unflatten(-1, (-1, labellings.FLIPS)).sum(-1)[tracks.track]
        elif self.expects_upright:
            labelling = alignment.upright(noisy.R[known], tracks.track[known], len(tracks))[tracks.track]
            noisy, extras["labelling"] = noisy.relabel(labelling), labellings.INVERSE[labelling]
            kalman = None if kalman is None else kalman.relabel(labelling)
        noisy = tracks.fill(noisy, known)
        if kalman is not None and valid is not None:
            if self.symmetric:
                kalman = kalman.relabel(alignment.align_smooth(tracks, kalman, valid, noisy, known, trusting))
            kalman = tracks.fill(kalman, valid)
        return tracks.changed(noisy=noisy, kalman=kalman, measured=known, extras=tracks.extras | extras)

    def forward(self, batch: Batch) -> Prediction:
        with torch.no_grad():
            timeline = Timeline(batch)
            scene = SceneSums(batch) if self.config.scene and batch.slot is not None else None
            head = self.head(batch, timeline, scene)
            real = rearrange(batch.mask, "b (token frame) -> b token frame 1", frame=STRIDE).float()
            share = real / real.sum(2, keepdim=True).clamp_min(1)
            track = batch.track[:, ::STRIDE]
            bias = attention_bias(track[:, :, None] == track[:, None])
            rotary = Rotary(self.phases(timeline.time.view(timeline.shape)[:, ::STRIDE]))

        category = torch.zeros_like(track) if batch.category is None else batch.category[:, ::STRIDE]
        tokens = CATEGORY_GAIN * self.categories.index_select(0, category.flatten()).unflatten(0, track.shape)
        poses = []
        for stage in self.stages:
            with torch.no_grad():
                cues = torch.cat([group.T for group in head.cues()], 1)
            with self.network_precision():
                tokens, fast, slow = stage(cues, tokens, share, bias, rotary, scene)
            poses.append(head.refine(fast, slow, last=stage is self.stages[-1]))

        pose, order_logits = poses.pop(), self._order_logits(tokens, batch, timeline)
        if self.shapes is not None and batch.category is not None:
            stretch, evidence = self.shapes(timeline.mean(pose.log_dims.detach()), batch.category.flatten())
            pose = replace(pose, log_dims=pose.log_dims + stretch)
            order_logits = None if order_logits is None else order_logits + evidence
        return Prediction(
            pose=pose.to_rows(timeline.shape),
            earlier=[x.to_rows(timeline.shape) for x in poses],
            log_bounds=to_rows(head.log_bounds(), timeline.shape),
            order_logits=None if order_logits is None else to_rows(order_logits, timeline.shape),
        )

    def _order_logits(self, tokens: Tensor, batch: Batch, timeline: Timeline) -> Tensor | None:
        """[6, N] each track's axis order, starting from the input's own votes."""
        if self.naming is None or batch.order_votes is None:
            return None
        votes = batch.order_votes[:, ::STRIDE]
        logits = self.naming(torch.cat([layer_norm(tokens, [self.config.width]), 4 * votes], -1)) + (votes + 0.05).log()
        return timeline.mean(per_frame(logits.flatten(0, 1)))


def realigned(seen: Pose, estimate: Pose, timeline: Timeline) -> Pose:
    """The keyframes labelled like a new estimate, which a burst of outliers sways less than it did the alignment."""
    extremes = torch.stack([seen.log_dims.amin(0), seen.log_dims.amax(0)])
    unsteadiness = timeline.mean((extremes - timeline.before(extremes)).abs().mean(0, keepdim=True))
    weight = alignment.dims_weight(unsteadiness)
    cost = labellings.mismatch(seen.turn_to(estimate), seen.log_dims, estimate.log_dims, weight, seen.axis)
    return seen.relabel(cost.min(0).indices)
