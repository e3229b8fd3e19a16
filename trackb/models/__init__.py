"""Models. Each is a module here that defines `Model`, a subclass of `trackb.models.base.TrackModel`."""
