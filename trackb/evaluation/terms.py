"""A unit and a sentence for each term in the report. docs/metrics.md has the exact definitions."""

from typing import NamedTuple


class Term(NamedTuple):
    """What a reader is told where a term first appears."""

    unit: str
    meaning: str


TERMS = {
    "E_pose": Term(
        "ratio + rad",
        "The center's error divided by its range (its distance from the camera), plus the angle error in radians. "
        "Flips of 180° are forgiven.",
    ),
    "E_pose24": Term(
        "ratio + rad", "E_pose under the best of the 24 ways to name a box's axes: it judges the box, not the names."
    ),
    "E_t": Term("m", "The distance from the estimated center to the true one."),
    "E_t_rel": Term("ratio", "E_t divided by the range."),
    "E_q": Term("°", "The angle in E_pose."),
    "E_q24": Term("°", "The angle in E_pose24."),
    "dims24": Term("log ratio", "The error in the sides' lengths; 0.1 is about 10%."),
    "IoU": Term("0 to 1", "The volume that the estimated and true boxes share, over their union. Higher is better."),
    "accel_mm": Term("mm/frame²", "Shake that the object did not have: the second difference of the center's error."),
    "wobble_deg": Term("°/frame", "The median change in the rotation's error from one frame to the next."),
    "ADD": Term("m", "The mean distance between corners of the same name. No flip or renaming is forgiven."),
    "ADD_S": Term("m", "The mean distance from each true corner to the nearest estimated one."),
    "ADD_AUC": Term("0 to 1", "The area under the curve of recall against ADD, up to 10 cm. Higher is better."),
    "ADD_S_AUC": Term("0 to 1", "The same area for ADD_S. Higher is better."),
    "recall_5deg_5cm": Term("share", "Frames with E_q within 5° and E_t within 5 cm. Higher is better."),
    "recall_25": Term("share", "Frames with an IoU of at least 0.25. Higher is better."),
    "recall_50": Term("share", "Frames with an IoU of at least 0.5. Higher is better."),
    "rpe_mm": Term("mm/frame", "Relative pose error: how far each step between two frames ends from the true step."),
    "rpe_deg": Term("°/frame", "The angle of the same error."),
    "jitter_mm": Term("mm/frame²", "The second difference of the center itself. True motion counts too."),
    "jitter_deg": Term("°/frame²", "The same for the rotation."),
    "flip_rate": Term("share", "Steps between frames that turn by more than 120°."),
    "coverage_center": Term("share", "Frames whose E_t is within the model's own 90% bound. The ideal is 0.9."),
    "coverage_angle": Term("share", "The same for E_q24."),
    "center_m": Term("m", "The root mean square (RMS) of E_t."),
    "angle_deg": Term("°", "The RMS of E_q24."),
    "center_ratio": Term("ratio", "The RMS of E_t over each frame's bound. Near 1, only a better sensor helps."),
    "angle_ratio": Term("ratio", "The same for the angle."),
    "center bias": Term(
        "ratio", "The RMS of each track's mean center error, divided by the range. Averaging leaves it."
    ),
    "center varying": Term("ratio", "The RMS of the rest, which averaging can remove."),
    "angle bias": Term("°", "The RMS of each track's mean rotation error."),
    "angle varying": Term("°", "The RMS of the rest."),
}
WITHOUT_SYMMETRY = TERMS | {
    "E_pose": Term("ratio + rad", "The center's error divided by its range, plus the angle error in radians."),
    "E_pose24": Term("ratio + rad", "The same as E_pose here: these objects have no symmetry, so nothing is forgiven."),
}
METHODS = {
    "noisy": "The input: the estimator's boxes on keyframes, where it measured, and filled in between them.",
    "kalman": "The Kalman box: the track as a Kalman smoother gave it, and the baseline to beat.",
    "rts": "A Kalman (Rauch-Tung-Striebel) smoother that sees the whole track.",
    "one_euro": "The One-Euro filter. It is causal: it sees only the past.",
    "ukf": "An adaptive unscented Kalman filter. It is causal: it sees only the past.",
}


def with_unit(key: str) -> str:
    """A term as an axis names it."""
    return f"{key} ({TERMS[key].unit})"


class Glossary:
    """Hands out each term once, to the first part of a document that uses it."""

    def __init__(self, symmetric: bool) -> None:
        self._unexplained = dict(TERMS if symmetric else WITHOUT_SYMMETRY)

    def new(self, words: list[str]) -> dict[str, Term]:
        """Those of `words` that are terms and have not been asked for before."""
        return {word: self._unexplained.pop(word) for word in words if word in self._unexplained}
