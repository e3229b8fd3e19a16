"""The error in each frame's center, rotation and size."""

import math

from trackb.metrics.base import BoxMetric, share


class EPose(BoxMetric):
    """Relative center error plus the four-flip angle in radians."""

    key = "E_pose"
    per_frame = staticmethod(lambda c: c.relative + c.angle)


class EPose24(BoxMetric):
    """E_pose with the angle least over all 24 labellings."""

    key = "E_pose24"
    per_frame = staticmethod(lambda c: c.relative + c.angle24)


class CenterError(BoxMetric):
    """In metres."""

    key = "E_t"
    per_frame = staticmethod(lambda c: c.distance)


class RelativeCenterError(BoxMetric):
    """Over the true range."""

    key = "E_t_rel"
    per_frame = staticmethod(lambda c: c.relative)


class AngleError(BoxMetric):
    """In degrees, least over the four flips."""

    key = "E_q"
    per_frame = staticmethod(lambda c: c.angle.rad2deg())


class AngleError24(BoxMetric):
    """In degrees, least over the 24 labellings."""

    key = "E_q24"
    per_frame = staticmethod(lambda c: c.angle24.rad2deg())


class DimsError(BoxMetric):
    """The mean absolute log ratio of the dims, under the closest labelling."""

    key = "dims24"
    per_frame = staticmethod(lambda c: (c.relabelled.log_dims - c.truth.log_dims).abs().mean(-1))


class Recall5Deg5Cm(BoxMetric):
    """The share of frames within 5° (least over the four flips) and 5 cm of the truth."""

    key, higher_is_better = "recall_5deg_5cm", True
    per_frame = staticmethod(lambda c: share((c.angle <= math.radians(5)) & (c.distance <= 0.05), c.angle + c.distance))
