"""Measure a saved model on labelled photos: ``python -m fvsvm.evaluate --help``."""

from fvsvm.cli.main import main as _main

__all__: list[str] = []

if __name__ == "__main__":
    _main("evaluate")
