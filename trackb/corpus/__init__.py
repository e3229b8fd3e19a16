"""Corpora: the Arrow schema, storage and splits."""
