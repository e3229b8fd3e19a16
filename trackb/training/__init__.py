"""The LightningModule, its loss, and what keeps a run alive on a cluster."""
