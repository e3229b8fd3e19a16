"""From tracks to batches: windows, packing and the batch."""
