"""A range sensor above a ground plane: its images, the bounds on what they tell, and a detector that reads them."""

from trackb.simulation.range_sensor.sensor import RangeSensor, cramer_rao

__all__ = ["RangeSensor", "cramer_rao"]
