"""How well each frame's box, as a solid, matches the true one: its volume and its corners."""

from torch import Tensor

from trackb.metrics.base import BoxMetric, share

AUC_LIMIT = 0.1  # metres, as on YCB-Video


class IoU(BoxMetric):
    """Exact oriented 3D intersection over union."""

    key, higher_is_better = "IoU", True
    per_frame = staticmethod(lambda c: c.iou)


class Recall25(BoxMetric):
    """The share of frames with an IoU of 0.25 or more."""

    key, higher_is_better = "recall_25", True
    per_frame = staticmethod(lambda c: share(c.iou >= 0.25, c.iou))


class Recall50(BoxMetric):
    """The share of frames with an IoU of 0.5 or more."""

    key, higher_is_better = "recall_50", True
    per_frame = staticmethod(lambda c: share(c.iou >= 0.5, c.iou))


class ADD(BoxMetric):
    """The mean distance between corners of the same name, in metres. No labelling is forgiven, not even a flip."""

    key = "ADD"
    per_frame = staticmethod(lambda c: c.corner_distance)


class ADDS(BoxMetric):
    """The mean distance from each true corner to the nearest predicted one, in metres."""

    key = "ADD_S"
    per_frame = staticmethod(lambda c: c.nearest_corner_distance)


def _area_under_curve(distance: Tensor) -> Tensor:
    """The share of thresholds from 0 to `AUC_LIMIT` that a frame passes. Its mean over frames is the curve's area."""
    return (1 - distance / AUC_LIMIT).clamp_min(0)


class ADDAUC(BoxMetric):
    """The area under the curve of recall against the threshold on ADD, from 0 to 10 cm, as a share."""

    key, higher_is_better = "ADD_AUC", True
    per_frame = staticmethod(lambda c: _area_under_curve(c.corner_distance))


class ADDSAUC(BoxMetric):
    """The same area for ADD-S."""

    key, higher_is_better = "ADD_S_AUC", True
    per_frame = staticmethod(lambda c: _area_under_curve(c.nearest_corner_distance))
