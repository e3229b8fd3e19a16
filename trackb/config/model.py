"""Settings of the network and of its objective."""

from dataclasses import dataclass, field
from typing import Literal

from trackb.config.checks import require

Prior = Literal["noisy", "kalman", "both"]


@dataclass
class ModelConfig:
    """The network.

    Args:
        name: The module of trackb.models that defines it.
        width: The transformer's width.
        layers: Transformer blocks in all.
        heads: Attention heads.
        window: The most frames seen at once. Longer tracks are cross-faded from overlapping windows. Zero means 1,024
            for the spline model, and 256 for others, whose cost grows as its square.
        stages: How many times the default model refines its estimate; they share the layers out.
        scene: Let a video's objects inform one another.
        categories: Learn an embedding for each category that is common in the training videos.
        labels: What to make of the input's axis order. Honest trusts it frame by frame. Majority realigns it, and
            answers in the order that most of a track had. Learned realigns it, and answers as the ground truth
            would. Auto picks one by how often the training videos' order is the ground truth's.
        open_bias: Learn the estimator's bias with no gate before it. Pre-training has no one bias to learn.
            Auto does so from 100 training videos; a model would learn fewer by heart.
        shapes: Draw the dims toward those that are usual in the category, as far as training finds best.
        options: Settings for a model of your own.
    """

    name: str = "spline"
    width: int = 96
    layers: int = 4
    heads: int = 3
    window: int = 0
    stages: int = 2
    scene: bool = True
    categories: bool = True
    labels: Literal["auto", "honest", "majority", "learned"] = "auto"
    open_bias: bool | Literal["auto"] = "auto"
    options: dict[str, bool | int | float | str] = field(default_factory=dict)
    shapes: bool = False

    def __post_init__(self) -> None:
        self.window = self.window or (1024 if self.name == "spline" else 256)
        require(self.heads > 0, "model.heads", "positive")
        require(self.width > 0 and self.width % (2 * self.heads) == 0, "model.width", "a multiple of 2 × heads")
        require(self.stages > 0 and self.layers > 0, "model.layers and --model.stages", "positive")
        require(16 <= self.window <= 1024 and self.window % 16 == 0, "model.window", "a multiple of 16, up to 1024")


@dataclass
class LossConfig:
    """Weights of the loss terms.

    Args:
        center: L1 on the center.
        dims: L1 on log dims.
        angle: The geodesic angle, minimised over flips.
        labels: Cross-entropy of the axis order, for models that choose one.
        bounds: Quantile loss of the 90% bounds, for models that predict them.
        early: Each earlier stage's loss.
        per_range: Divide the center's error by the true range, as E_pose does.
        balance: Weigh a track by its own error to the power of minus this, so that accurate tracks count too.
        scale_free: For pre-training. Measure the center in box sizes, balance each term by itself, and count a track
            or keyframe more while it is made worse. No origin or unit is then left in the loss.
        jitter: With `scale_free`, the change of the error from frame to frame, which a large drift would hide.
    """

    center: float = 2.0
    dims: float = 1.0
    angle: float = 1.0
    labels: float = 0.1
    bounds: float = 0.05
    early: float = 0.3
    per_range: bool = True
    balance: float = 0.0
    scale_free: bool = False
    jitter: float = 0.0


@dataclass
class AugmentConfig:
    """Augmentation, drawn afresh for each batch on its device.

    Args:
        mirror: The chance that a video is mirrored left to right.
        reverse: The chance that a video runs backwards. The model is told when it does.
        yaw: The spread, in radians, of a turn of the camera about its vertical axis.
        drop_keyframes: The share of keyframes that are hidden; on one track, from none to twice this.
        drop_category: The chance that a track's category is hidden.
        drop_kalman: The chance that a video's Kalman boxes are hidden.
        swap_scale: The chance that a video of several objects takes another's mean error in range and size.
        flip_turns: The chance, for each axis, that a track's mean error in rotation is reflected in its batch's.
    """

    mirror: float = 0.0
    reverse: float = 0.0
    yaw: float = 0.0
    drop_keyframes: float = 0.0
    drop_category: float = 0.0
    drop_kalman: float = 0.0
    swap_scale: float = 0.0
    flip_turns: float = 0.0
