"""Tracks in memory, corpora on disk, and the batches that are cut from them."""
