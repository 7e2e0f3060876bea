"""A class that has files, but none that can be read, stops the training."""

import pytest

from fvsvm import FvsvmError
from fvsvm.pipeline.datasets import trainable_classes
from tests.conftest import run_training
from tests.data.sets import packed, photo, read, write

SOUND = {"ash/1.png": photo(), "elm/1.png": photo()}
XML = "<annotation><object><name>{}</name></object></annotation>"


def classes(source, **settings):
    manifest = read(source, **settings)
    return trainable_classes(manifest, (manifest.splits != "test").nonzero()[0])


def below(folder, files):
    return {f"{folder}/{name}": each for name, each in files.items()}


@pytest.mark.parametrize(
    ("source", "files", "keys"),
    [
        ("folder", SOUND | {"oak/1.pdf": b"%PDF"}, {}),
        ("folder", SOUND | {"oak/all.zip": packed(SOUND, ".zip")}, {}),
        ("folder", SOUND | {"ash/oak/1.pdf": b"", "ash/fir/1.png": b""}, {"nested": True}),
        (
            "folder",
            {"all.tar": packed(below("all", SOUND | {"oak/1.pdf": b""}))},
            {"root": "set/all.tar"},
        ),
        (
            "folder",
            {
                f"{c}.tar": packed({n: b""})
                for c, n in (("ash", "1.png"), ("elm", "1.png"), ("oak", "1.pdf"))
            },
            {},
        ),
        ("folder", below("train", SOUND | {"oak/1.pdf": b""}) | {"test/oak/1.png": photo()}, {}),
        ("imagenet", below("train", SOUND | {"oak/1.pdf": b""}), {}),
        (
            "list",
            SOUND | {"a.csv": "ash/1.png,ash\nelm/1.png,elm\noak/1.png,oak\n"},
            {"train": "set/a.csv", "skip_missing": True},
        ),
        (
            "voc",
            SOUND | {f"{c}/{1 + (c == 'oak')}.xml": XML.format(c) for c in ("ash", "elm", "oak")},
            {},
        ),
        (
            "yolo",
            SOUND
            | {"classes.txt": "ash\nelm\noak"}
            | {
                f"{name}.txt": f"{n} .5 .5 .5 .5"
                for n, name in enumerate(("ash/1", "elm/1", "oak/2"))
            },
            {},
        ),
    ],
)
def test_a_class_whose_files_are_missing_or_unknown_is_refused(source, files, keys):
    write(files, "set")
    keys = {"root": "set"} | keys
    with pytest.raises(FvsvmError, match=r"No training sample of (ash/)?oak can be read"):
        classes(source, **keys)
    assert {"ash", "elm"} <= set(classes(source, **keys, exclude=["oak"]))


def test_a_class_behind_a_broken_link_is_refused(tmp_path):
    write(SOUND, "set")
    (tmp_path / "set/oak").symlink_to("unmounted/oak")
    with pytest.raises(FvsvmError, match="No training sample of oak"):
        classes("folder", root="set")


@pytest.mark.parametrize(
    "files",
    [
        SOUND | {"ash/notes.pdf": b"", "README.md": b"", "runs/a/config.yaml": b""},
        below("train", SOUND)
        | {"test/oak/1.png": photo(), "test/ash/1.png": photo(), "meta/a.txt": b""},
    ],
)
def test_other_files_and_classes_without_training_files_do_no_harm(files):
    write(files, "set")
    assert classes("folder", root="set") == ["ash", "elm"]


def test_a_class_of_damaged_files_stops_the_run(photos):
    write({f"oak/{n}.png": b"" for n in range(4)}, photos)
    done = run_training(photos, "run", "cache", "max_unreadable=1")
    assert done.status == 1
    assert "No training sample of oak can be read" in done.err
    assert "empty file" in done.err


def test_shards_that_lack_all_images_of_a_class_are_refused():
    write(
        {
            "a.tar": packed(
                {"0.png": photo(), "0.cls": "0", "1.png": photo(), "1.cls": "1", "2.cls": "2"}
            )
        }
    )
    with pytest.raises(FvsvmError, match="No sample with the cls 2 has an image"):
        read("webdataset", root="a.tar")
