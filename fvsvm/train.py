"""Train a classifier: ``python -m fvsvm.train --help``."""

from fvsvm.cli.main import main as _main

__all__: list[str] = []

if __name__ == "__main__":
    _main("train")
