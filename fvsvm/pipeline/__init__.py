"""Private. From samples and settings to a result. ``_run.train_model`` is the way in."""
