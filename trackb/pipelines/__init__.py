"""Smooth what is on disk, with a model or a classical method, and write it back in the same form."""
