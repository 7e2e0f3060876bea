"""The commands and their configuration: the only place that knows Hydra."""
