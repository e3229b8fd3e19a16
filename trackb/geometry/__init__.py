"""Rotations, boxes and their labellings, and IoU. Camera frame, OpenCV axes, metres, radians."""
