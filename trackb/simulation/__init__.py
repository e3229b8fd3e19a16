"""Seeded scenes and sensor noise."""
