"""Readers and writers for the track files that other tools produce."""
