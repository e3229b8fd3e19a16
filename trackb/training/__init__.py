"""The LightningModule and DataModule, and what keeps a run alive on a cluster."""
