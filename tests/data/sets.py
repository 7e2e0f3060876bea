"""Small sets for the tests of the sources."""

import io
import tarfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from fvsvm.data.images.loading import read_pixels
from fvsvm.data.sources.registry import SOURCES

# A pixel's red is its column and its green is its row, so a crop tells where it was cut.
WIDTH, HEIGHT = 40, 20


def photo(number=0):
    """The bytes of a PNG file whose blue is ``number``."""
    rows, columns = np.indices((HEIGHT, WIDTH), np.uint8)
    pixels = np.dstack([columns, rows, np.full_like(rows, number)])
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def packed(files, suffix=".tar"):
    """The bytes of an archive of these contents, by name."""
    file = io.BytesIO()
    if suffix == ".zip":
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    else:
        with tarfile.open(fileobj=file, mode="w" if suffix == ".tar" else "w:gz") as archive:
            for name, content in files.items():
                content = content.encode() if isinstance(content, str) else content
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def write(files, root="."):
    for name, content in files.items():
        (path := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def read(source, **settings):
    return SOURCES[source](name=source, **settings).manifest()


def listed(manifest):
    """Each sample's number, label and split."""
    numbers = (read_pixels(sample.image, 10**6)[0, 0, 2] for sample in manifest.samples)
    labels = ("+".join(manifest.labels().names_of(row)) for row in range(len(manifest.samples)))
    return sorted(zip(numbers, labels, manifest.splits.tolist(), strict=True))


def boxes(manifest):
    """Each sample's image, left, top, right and bottom, and its label."""
    found = []
    for row, sample in enumerate(manifest.samples):
        pixels = read_pixels(sample.image, 10**6).astype(int)
        corners = *pixels[0, 0, :2], *(pixels[-1, -1, :2] + 1)
        found.append((pixels[0, 0, 2], *corners, *manifest.labels().names_of(row)))
    return sorted(found)
