"""Where an ``SVMClassifier`` that release 1 pickled looks for its ``Progress``."""

from fvsvm.training.online import Progress

__all__ = ["Progress"]
