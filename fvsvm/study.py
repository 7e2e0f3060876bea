"""Run one of the papers' experiments on any data: ``python -m fvsvm.study --help``."""

from fvsvm.cli.main import main as _main

__all__: list[str] = []

if __name__ == "__main__":
    _main("study")
