"""Run the notebooks, and save them with their outputs. This is ``make notebooks``.

With paths as arguments, it runs only those.
"""

import os
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def refresh(path: Path, folder: str) -> None:
    """Nothing is saved if a cell fails. Nor are clock times, or the kernel's version."""
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=900, record_timing=False).execute(cwd=folder)
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            if "image/jpeg" in output.get("data", ()):  # Pillow gives a far larger PNG too
                output.data.pop("image/png", None)
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)


def main() -> None:
    paths = [*map(Path, sys.argv[1:])] or sorted(Path(__file__).parent.glob("*.ipynb"))
    with tempfile.TemporaryDirectory() as folder:  # for the notebooks' runs and their cache
        os.environ["XDG_CACHE_HOME"] = folder
        for path in paths:
            refresh(path, folder)
            print(f"Saved {path.name}")


if __name__ == "__main__":
    main()
