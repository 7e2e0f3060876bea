"""Show the size of the cache, or clear it: ``python -m fvsvm.cache --help``."""

from fvsvm.cli.main import main as _main

__all__: list[str] = []

if __name__ == "__main__":
    _main("cache")
