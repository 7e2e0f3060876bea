"""Write a saved model as an ONNX file: ``python -m fvsvm.export --help``."""

from fvsvm.cli.main import main as _main

__all__: list[str] = []

if __name__ == "__main__":
    _main("export")
