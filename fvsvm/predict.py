"""Label new photos with a saved model: ``python -m fvsvm.predict --help``."""

from fvsvm.cli.main import main as _main

__all__: list[str] = []

if __name__ == "__main__":
    _main("predict")
