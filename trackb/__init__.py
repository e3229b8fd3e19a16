"""Turn an object's noisy per-frame 3D boxes into a clean trajectory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trackb.errors import InputError

if TYPE_CHECKING:
    from trackb.smoother import Smoothed, Smoother
    from trackb.training.datamodule import TrackDataModule
    from trackb.training.module import SmootherModule

__version__ = "0.2.0"
__all__ = ["InputError", "Smoothed", "Smoother", "SmootherModule", "TrackDataModule"]

_HOMES = {
    "Smoothed": "trackb.smoother",
    "Smoother": "trackb.smoother",
    "SmootherModule": "trackb.training.module",
    "TrackDataModule": "trackb.training.datamodule",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `trackb --help` does not wait for torch, nor the smoother for Lightning."""
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'trackb' has no attribute {name!r}")
