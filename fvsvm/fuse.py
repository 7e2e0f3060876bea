"""Join saved models into one: ``python -m fvsvm.fuse --help``."""

from fvsvm.cli.main import main as _main

__all__: list[str] = []

if __name__ == "__main__":
    _main("fuse")
