"""Each method's colour, the same in every picture."""

# Okabe and Ito's palette, which survives colour blindness.
_COLOURS = {
    "truth": "#000000", "bound": "#000000", "noisy": "#999999", "kalman": "#e69f00", "rts": "#009e73",
    "one_euro": "#cc79a7", "ukf": "#56b4e9", "model": "#0072b2",
}  # fmt: skip
_FURTHER_MODELS = ("#d55e00", "#7b3294", "#8c510a", "#b8a800")


def colour(method: str) -> str:
    """The colour of a method's key, such as `rts` or `model_2`."""
    return _COLOURS.get(method) or _FURTHER_MODELS[(int(method.rpartition("_")[2]) - 2) % len(_FURTHER_MODELS)]
