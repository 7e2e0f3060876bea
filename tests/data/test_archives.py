"""Zip and tar files are read in place, as folders are."""

import io
import tarfile
from pathlib import Path

import numpy as np
import pytest

from fvsvm import FvsvmError
from fvsvm.data import archives
from fvsvm.data.images.loading import UnreadableImageError, read_pixels
from fvsvm.data.inputs import ImageInput
from tests.data.sets import listed, packed, photo, read, write

ROWS = [(0, "cat", "train"), (1, "cat", "train"), (2, "dög", "train"), (3, "cat", "test")]
FILES = {f"{split}/{label}/{n}.png": photo(n) for n, label, split in ROWS}


def below(start):
    return {
        name.removeprefix(start): each for name, each in FILES.items() if name.startswith(start)
    }


@pytest.mark.parametrize("suffix", [".zip", ".tar", ".tar.gz"])
@pytest.mark.parametrize("top", ["", "./", "My photos/"])
def test_an_archive_gives_the_samples_of_its_folder(top, suffix):
    junk = {"__MACOSX/train/cat/._0.png": b"", f"{top}train/.DS_Store": b"", "README.md": b""}
    write({f"set{suffix}": packed({top + k: v for k, v in reversed(FILES.items())} | junk, suffix)})
    write(FILES, "set")
    manifest = read("folder", root=f"set{suffix}")
    assert listed(manifest) == ROWS
    assert manifest.listing() == read("folder", root="set").listing()


@pytest.mark.parametrize(
    "layout",
    [
        {f"{c}.tar": packed(below(f"{c}/")) for c in ("train/cat", "train/dög", "test/cat")},
        {"train.zip": packed(below("train/"), ".zip"), "test.zip": packed(below("test/"), ".zip")},
        {"train.tar": packed(below("train/")), "test/cat/3.png": photo(3)},
        {f"part-{n}.tar": packed({name: FILES[name]}) for n, name in enumerate(FILES)},
        {"train-00.tar": packed({"cat/0.png": photo(0), "dög/2.png": photo(2)})}
        | {"train-01.tar": packed({"cat/0.png": photo(1)}), "test-00.tar": packed(below("test/"))},
    ],
)
def test_archives_by_class_split_or_shard(layout):
    write(layout, "set")
    assert listed(read("folder", root="set")) == ROWS


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_a_tar_file_of_tar_files(suffix):
    inner = {f"n0{n}.tar": packed({f"n0{n}_1.JPEG": photo(n)}) for n in (1, 2)}
    write({f"whole{suffix}": packed({f"winter/{k}": v for k, v in inner.items()}, suffix)})
    assert listed(read("folder", root=f"whole{suffix}")) == [(1, "n01", ""), (2, "n02", "")]
    write({f"ILSVRC2012_img_train{suffix}": packed(inner, suffix), "val.txt": "v.JPEG n02"}, "set")
    write({"set/ILSVRC2012_img_val.tar": packed({"v.JPEG": photo(3)})})
    assert listed(read("imagenet", root="set"))[1:] == [(2, "n02", "train"), (3, "n02", "test")]


def test_an_archive_beside_photos_is_passed_over():
    write(FILES | {"backup.zip": packed(FILES, ".zip"), "train/cat/old.zip": b""}, "set")
    assert listed(read("folder", root="set")) == ROWS


def test_a_list_may_lie_in_an_archive_or_point_into_one():
    text = "".join(f"{split}/{label}/{n}.png,{label},{split}\n" for n, label, split in ROWS)
    write({"list.csv": text, "in.zip": packed(FILES | {"list.csv": text}, ".zip")})
    write({"wrapped.tar": packed({f"images/{name}": each for name, each in FILES.items()})})
    assert listed(read("list", train="in.zip/list.csv")) == ROWS
    assert listed(read("list", train="list.csv", root="wrapped.tar")) == ROWS


def test_no_name_or_link_leads_outside():
    write({"secret.png": photo(9)})
    odd = {"../secret.png": photo(), "train/cat/../../../a.png": photo(), "C:/cat/a.png": photo()}
    with tarfile.open(fileobj=(file := io.BytesIO(packed(FILES | odd))), mode="a") as archive:
        for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE):
            link = tarfile.TarInfo(f"train/cat/link{kind.decode()}.png")
            link.type, link.linkname = kind, str(Path("secret.png").absolute())
            archive.addfile(link)
    write({"set.tar": file.getvalue(), "list.csv": "../secret.png,cat\n"})
    manifest = read("folder", root="set.tar")
    assert listed(manifest) == ROWS
    assert "lead outside it, are left out: 5" in manifest.left_out[0]
    with pytest.raises(FvsvmError, match="missing"):
        read("list", train="list.csv", root="set.tar")


def test_a_damaged_member_of_a_zip_file_is_unreadable():
    whole = bytearray(packed(FILES, ".zip"))
    whole[60] ^= 255
    write({"set.zip": whole})
    samples = {each.name: each.image for each in read("folder", root="set.zip").samples}
    with pytest.raises(UnreadableImageError, match=r"set\.zip/train/cat/0\.png"):
        read_pixels(samples["train/cat/0.png"], 10**6)
    assert read_pixels(samples["train/cat/1.png"], 10**6)[0, 0, 2] == 1


TAR, GZIP = packed(FILES), packed(FILES, ".tgz")  # the first members take 1,024 bytes each


@pytest.mark.parametrize(
    ("name", "damaged"),
    [
        *(("a.tar", TAR[:end]) for end in (1024 + 100, 1024 + 550, 2048, 5120)),
        ("a.tar", TAR[:1029] + b"?" + TAR[1030:]),
        ("a.tar", TAR[:1024] + bytes(512) + TAR[1536:]),
        ("a.tar", TAR[:2048].ljust(5 * len(TAR), b"\0")),  # a download that reserved its room
        ("a.tar", packed({"cat.tar": TAR[:2048], "dog.tar": TAR})),
        ("a.tgz", GZIP[:-40]),
        ("a.tgz", GZIP[:-4]),
        ("a.zip", packed(FILES, ".zip")[:-30]),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_an_archive_that_may_lack_members_is_refused(name, damaged):
    write({name: damaged, name.replace("a.", "b."): packed(FILES, name[1:])}, "set")
    for root in (f"set/{name}", "set"):
        with pytest.raises(FvsvmError, match=r"is damaged.*fetch it again"):
            read("folder", root=root)
        with pytest.raises(FvsvmError, match="is damaged"):
            ImageInput().find(Path(root))


def test_a_shard_that_is_cut_between_two_samples_is_refused():
    whole = packed({"0.png": photo(), "0.cls": "0", "1.png": photo(), "1.cls": "1"})
    write({"train-0.tar": whole, "train-1.tar": whole[:2048]}, "set")
    with pytest.raises(FvsvmError, match=r"train-1\.tar is damaged.* after 0\.cls"):
        read("webdataset", root="set")


def test_sound_tar_files_of_any_make_are_read():
    with tarfile.open("comment.tar", "w", pax_headers={"comment": "a commit"}):
        pass
    halves = [packed(dict(each)) for each in ([*FILES.items()][:2], [*FILES.items()][2:])]
    comment = Path("comment.tar").read_bytes()[:1024]
    for whole in (comment + TAR, b"".join(halves), TAR[:6144], TAR.ljust(1 << 16, b"\0")):
        write({(name := f"{len(whole)}.tar"): whole})
        manifest = read("folder", root=name)
        assert (listed(manifest), manifest.left_out) == (ROWS, [])


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz", "a.tar.xz"])
def test_what_is_no_archive_is_named(name):
    write({name: b"<html>Not found</html>"})
    with pytest.raises(FvsvmError, match=r"is damaged, or is no archive|cannot be read in place"):
        read("folder", root=name)


def test_the_limits(monkeypatch):
    write({"set.zip": packed(FILES, ".zip"), "bomb.tgz": packed({"a/b.png": bytes(10**6)}, ".tgz")})
    monkeypatch.setattr(archives, "MAX_MEMBER_BYTES", 10)
    with pytest.raises(UnreadableImageError, match="over the limit of 10 bytes"):
        listed(read("folder", root="set.zip"))
    with pytest.raises(FvsvmError, match="once decompressed, and the limit is"):
        read("folder", root="bomb.tgz")
    monkeypatch.setattr(archives, "MAX_MEMBERS", 3)
    write({"more.tar": packed(FILES)})
    with pytest.raises(FvsvmError, match="members or more, and the limit is 3"):
        read("folder", root="more.tar")


def test_arrays_of_bands_are_images_in_an_archive_too():
    np.save(file := io.BytesIO(), np.zeros((20, 20, 5), np.uint8))
    write({"set.zip": packed({f"{name}/1.npy": file.getvalue() for name in "ab"}, ".zip")})
    assert read("folder", root="set.zip").classes == ["a", "b"]
