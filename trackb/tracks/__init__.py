"""Tracks in memory, their checks, and label alignment."""
