"""Turn an object's noisy per-frame 3D boxes into a clean trajectory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trackb.errors import InputError

if TYPE_CHECKING:
    from trackb.smoother import Smoothed, Smoother

__version__ = "0.1.0"
__all__ = ["InputError", "Smoothed", "Smoother"]


def __getattr__(name: str) -> Any:
    """Import torch on first use, so that `trackb --help` does not wait for it."""
    if name in __all__:
        return getattr(import_module("trackb.smoother"), name)
    raise AttributeError(f"module 'trackb' has no attribute {name!r}")
