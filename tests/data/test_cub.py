"""The text files of CUB-200."""

import pytest

from fvsvm import FvsvmError
from tests.data.sets import boxes, listed, packed, photo, read, write


def test_cubs_text_files():
    files = {f"images/{name}/{n}.jpg": photo(n) for n, name in enumerate(["001.Auk", "002.Jay"])}
    files |= {
        "images.txt": "1 001.Auk/0.jpg\n2 002.Jay/1.jpg\n",
        "image_class_labels.txt": "2 2\n1 1\n",
        "classes.txt": "1 001.Auk\n2 002.Jay\n",
        "train_test_split.txt": "1 0\n2 1\n",
        "bounding_boxes.txt": "1 4.0 2.0 8.0 8.0\n2 0.0 0.0 10.0 8.0\n",
    }
    write(files, "cub")
    write({"cub.tgz": packed({f"CUB_200_2011/{k}": v for k, v in files.items()}, ".tgz")})
    for root in ("cub", "cub.tgz", "cub/images"):
        assert listed(read("cub", root=root)) == [(0, "001.Auk", "test"), (1, "002.Jay", "train")]
    assert boxes(read("cub", root="cub", boxes=True))[0] == (0, 4, 2, 12, 10, "001.Auk")
    write({"cub/classes.txt": "1 Auk\n2 Auk\n"})
    with pytest.raises(FvsvmError, match="two classes one name"):
        read("cub", root="cub")
    write({"cub/image_class_labels.txt": "1 1\n"})
    with pytest.raises(FvsvmError, match=r"no line for some ids \(2\)"):
        read("cub", root="cub")
    write({"cub/images.txt": ""})
    with pytest.raises(FvsvmError, match=r"images\.txt is empty"):
        read("cub", root="cub")
