from pathlib import Path

import pytest

from fvsvm.model import encoding


@pytest.fixture
def encoded(monkeypatch):
    """The photos that get a vector from now on, each as its folder and its name."""
    found, read = [], encoding.read_input

    def counted(descriptor, path, mirror):
        if isinstance(path, Path):
            found.append("/".join(path.parts[-2:]))
        return read(descriptor, path, mirror)

    monkeypatch.setattr(encoding, "read_input", counted)
    return found
