"""The default smoother. Closed forms do the geometry; a transformer says what to trust, how widely to average and
which bias to remove. docs/model.md has the diagram.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, layer_norm

from trackb.batching.batch import STRIDE, Batch
from trackb.config import ModelConfig, Prior
from trackb.errors import InputError
from trackb.geometry import labellings
from trackb.geometry.pose import Pose
from trackb.geometry.rotations import same_hemisphere
from trackb.models.base import Prediction, TrackModel
from trackb.models.blocks import Block, attention_bias, zero_linear
from trackb.models.features import FEATURES, first_estimate, frame_features
from trackb.models.kernel_head import CONTROLS, SCENE_CUES, apply_controls
from trackb.models.scene import Scene, SceneContext
from trackb.models.time_encoding import Phases, Rotary
from trackb.models.timeline import Timeline
from trackb.tracks import alignment
from trackb.tracks.tracks import Tracks

FRAME_WIDTH = 64


class Stage(nn.Module):
    """Frames are embedded, pooled four to a token for the transformer, and read out one by one again."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, layers = config.width, config.layers // config.stages
        self.read = nn.Linear(FEATURES + SCENE_CUES + 1, FRAME_WIDTH + width)
        self.blocks = nn.ModuleList(Block(width, config.heads, expansion=2) for _ in range(layers))
        self.contexts = nn.ModuleList(SceneContext(width) for _ in range(layers if config.scene else 0))
        self.norm, self.spread = nn.LayerNorm(width), nn.Linear(width, FRAME_WIDTH)
        self.gather = nn.Linear(width, width)
        self.fast, self.slow = zero_linear(FRAME_WIDTH, CONTROLS.fast), zero_linear(width, CONTROLS.slow)

    def forward(
        self, features: Tensor, tokens: Tensor, share: Tensor, bias: Tensor, rotary: Rotary, scene: Scene | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """New tokens, and the head's fast and slow controls for each frame."""
        frames, pooled = self.read(features).unflatten(1, (-1, STRIDE)).split([FRAME_WIDTH, tokens.shape[-1]], -1)
        tokens = tokens + self.gather((gelu(pooled) * share).sum(2))
        for depth, block in enumerate(self.blocks):
            tokens = block(tokens, bias, rotary)
            if scene is not None:
                tokens = self.contexts[depth](tokens, scene, share)
        summary = self.norm(tokens)
        fast = self.fast(gelu(frames + self.spread(summary)[:, :, None])).flatten(1, 2)
        with torch.autocast(tokens.device.type, enabled=False):  # these move the box, and bf16 would quantise it
            slow = self.slow(summary.float())[:, :, None].expand(-1, -1, STRIDE, -1).flatten(1, 2)
        return tokens, fast.float(), slow


def _realigned(seen: Pose, estimate: Pose, timeline: Timeline) -> Pose:
    """The keyframes labelled like a new estimate, which a burst of outliers sways less than it did the alignment."""
    extremes = torch.stack([seen.log_dims.amin(-1), seen.log_dims.amax(-1)], -1)
    unsteadiness = timeline.pool((extremes - timeline.before(extremes)).abs().mean(-1, keepdim=True))
    cost = labellings.mismatch(
        seen.turn_to(estimate), seen.log_dims, estimate.log_dims, alignment.dims_weight(unsteadiness)
    )
    return seen.relabel(cost.argmin(-1))


class Model(TrackModel):
    """Label-aligned kernel regression, steered by a transformer and repeated on its own estimate."""

    label_free = True

    def __init__(self, config: ModelConfig, prior: Prior, symmetric: bool = True, vocabulary: Sequence[str] = ()):
        if config.layers % config.stages:
            raise InputError("--model.layers must be a multiple of --model.stages.")
        super().__init__(config, prior, symmetric, vocabulary if config.categories else ())
        self.phases = Phases(config.width // config.heads // 2, shortest=12, longest=1200)
        self.categories = nn.Parameter(torch.zeros(1 + len(self.vocabulary), config.width))
        self.stages = nn.ModuleList(Stage(config) for _ in range(config.stages))
        self.naming = None
        if config.labels in ("learned", "auto") and symmetric:
            self.naming = nn.Sequential(
                nn.Linear(config.width + 6, FRAME_WIDTH), nn.GELU(), zero_linear(FRAME_WIDTH, 6)
            )

    def prepare(self, tracks: Tracks) -> Tracks:
        """Align the labels, and replace whatever lies between keyframes by interpolation."""
        tracks = super().prepare(tracks)
        noisy, kalman, valid, known = tracks.noisy, tracks.kalman, tracks.kalman_valid, tracks.measured
        if valid is not None:
            # The Kalman box stands in for the keyframes if it is the only prior, or if a track has none.
            lean = (tracks.any(valid) & (~tracks.any(known) | (self.prior == "kalman")))[tracks.track]
            assert kalman is not None
            noisy, known = kalman.where(lean, noisy), torch.where(lean, valid, known)
        places = {name: place for place, name in enumerate(self.vocabulary, 1)}
        extras = {"category": torch.tensor([places.get(name, 0) for name in tracks.category])[tracks.track]}
        if self.symmetric:
            labelling = alignment.align(tracks, noisy, known, self.config.labels == "honest", trusting=False)
            noisy, extras["labelling"] = noisy.relabel(labelling), labellings.INVERSE[labelling]
            votes = alignment.count_votes(tracks, extras["labelling"], known)
            extras["order_votes"] = votes.unflatten(-1, (-1, labellings.FLIPS)).sum(-1)[tracks.track]
        noisy = tracks.fill(noisy, known)
        if kalman is not None and valid is not None:
            if self.symmetric:
                kalman = kalman.relabel(alignment.align_smooth(tracks, kalman, valid, noisy, known, trusting=False))
            kalman = tracks.fill(kalman, valid)
        return replace(tracks, noisy=noisy, kalman=kalman, measured=known, extras=extras)

    def forward(self, batch: Batch) -> Prediction:
        with torch.no_grad():
            timeline, scene = Timeline(batch), Scene(batch) if self.config.scene else None
            seen = Pose.from_repr(batch.noisy)
            estimate = first_estimate(seen, timeline)
            kalman, has_kalman = estimate, torch.zeros_like(timeline.has_before)
            if batch.kalman is not None and batch.kalman_valid is not None:
                kalman = Pose.from_repr(batch.kalman)
                kalman = replace(kalman, q=timeline.continuous(kalman.q))
                has_kalman = timeline.pool(batch.kalman_valid[..., None].float()) > 0
            real = batch.mask.unflatten(1, (-1, STRIDE))[..., None].float()
            share = real / real.sum(2, keepdim=True).clamp_min(1)
            together = batch.same_track[:, ::STRIDE, ::STRIDE]
            bias, rotary = attention_bias(together), Rotary(self.phases(timeline.time[:, ::STRIDE]))
            crowd = scene.count.log() if scene is not None else torch.zeros_like(timeline.base_weight)
            cues = crowd.new_zeros(*crowd.shape[:2], SCENE_CUES)

        category = torch.zeros_like(batch.track) if batch.category is None else batch.category
        tokens = self.categories.index_select(0, category[:, ::STRIDE].flatten()).unflatten(0, share.shape[:2]) * 4
        poses: list[Pose] = []
        for stage in self.stages:
            with torch.no_grad():
                if poses and self.symmetric:
                    seen = _realigned(seen, estimate, timeline)
                seen = replace(seen, q=same_hemisphere(seen.q, estimate.q))
                reference = kalman.where(has_kalman, estimate)
                features = frame_features(batch, timeline, seen, estimate, reference, has_kalman)
            with self.network_precision():
                tokens, fast, slow = stage(torch.cat([features, cues, crowd], -1), tokens, share, bias, rotary, scene)
            pose, log_bounds, cues = apply_controls(fast, timeline.smooth(slow), seen, reference, timeline, scene)
            poses.append(pose)
            estimate = pose.map(Tensor.detach)

        order_logits = None
        if self.naming is not None and batch.order_votes is not None:
            votes = batch.order_votes[:, ::STRIDE]
            logits = (
                self.naming(torch.cat([layer_norm(tokens, tokens.shape[-1:]), 4 * votes], -1)) + (votes + 0.05).log()
            )
            order_logits = timeline.pool(logits[:, :, None].expand(-1, -1, STRIDE, -1).flatten(1, 2))
        return Prediction(poses[-1], poses[:-1], log_bounds, order_logits)
