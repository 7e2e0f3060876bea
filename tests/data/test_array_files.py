"""Vectors and bags in shards, in torch's files and in HDF5."""

import csv
import io
import json
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import fvsvm
from fvsvm import FvsvmError
from fvsvm.data.arrays import files
from fvsvm.data.images.loading import UnreadableImageError
from fvsvm.data.sources.bags import Bags, find_bags, read_bag
from fvsvm.data.sources.vectors import Vectors
from tests.conftest import run
from tests.problems import blobs

X = np.arange(72, dtype=np.float32).reshape(24, 3)
Y = np.arange(24) % 5
TX, TY = torch.tensor(X), torch.tensor(Y)
LENGTHS = np.array([5, 0, 9, 4, 6, 0])
BAGS = np.split(X, LENGTHS.cumsum())[:-1]


def save(name, value, **options):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".txt":
        np.savetxt(path, value, "%d")
    elif path.suffix == ".npy":
        np.save(path, value)
    elif path.suffix in (".pt", ".pth"):
        torch.save(value, path, **options)
    else:
        with h5py.File(path, "w", userblock_size=512) as file:
            for key, array in value.items():
                file.create_dataset(key, data=array, **options)
    return name


def save_shards(pattern, array, count=12, first=0):
    for number, part in enumerate(np.array_split(array, count), first):
        save(pattern.format(number), part)


def vectors(root="set", **settings):
    return Vectors("vectors", root=root, **settings).read()


def labels(manifest):
    return [str(manifest.classes[label]) for label in manifest.labels().values]


def assert_vectors(manifest):
    assert_array_equal(np.concatenate(manifest.matrices.arrays).astype(np.float32), X)
    assert labels(manifest) == list(map(str, Y))


def assert_bags(root, expected=BAGS):
    manifest, lists = Bags("bags", root=root).read(), [bag.tolist() for bag in expected]
    assert [read_bag(each.image, 3).tolist() for each in manifest.samples] == lists
    assert [read_bag(each, 3).tolist() for each in find_bags(Path(root))[1]] == lists
    return labels(manifest)


@pytest.mark.parametrize(
    ("x", "y", "first"),
    [
        ("emb_{}.npy", "labels_{}.npy", 0),
        ("part-{:05}-of-00012.npy", "labels.txt", 1),
        ("train/{:03}.npy", "train/y{}.txt", 0),
        ("img_emb/img_emb_{:04}.npy", "labels/{}.npy", 0),
        ("resnet18_v2_{}.npy", "y.npy", 0),
    ],
)
def test_shards_are_mapped_in_the_order_of_their_numbers(x, y, first):
    save_shards(f"set/{x}", X, first=first)
    save_shards(f"set/{y}", Y, 12 if "{" in y else 1)
    assert_vectors(manifest := vectors())
    assert [type(array) for array in manifest.matrices.arrays] == [np.memmap] * 12


def test_shards_that_hold_their_own_labels_and_are_named_by_their_first_rows():
    for start, end in ((0, 7), (7, 20), (20, 24)):
        save(f"set/part_{start}.pt", {"x": TX[start:end].clone(), "y": Y[start:end].tolist()})
    assert_vectors(vectors())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"emb_1": None, "y_1": None}, "number 1 is missing before set/emb_2.npy"),
        ({"y_2": None}, "emb_2.npy has no partner"),
        ({"y_3": Y[:1]}, "y_3.npy has no partner"),
        ({"y_0": Y[:7], "y_1": Y[:9]}, r"y_0.npy .* \(7,\), .* 8 vectors in set/emb_0.npy"),
        ({"y_1": Y[:8].astype(str)}, "differ in form"),
        ({"emb_1": X[:8, :2]}, "emb_1.npy has 2 dimensions where 3"),
        ({"emb_2": X[:8] * np.nan}, "emb_2.npy, row 0 holds NaN"),
        ({"emb_01": X[:8]}, "one order"),
    ],
)
def test_shards_that_do_not_fit_are_named(change, message):
    save_shards("set/emb_{}.npy", X, 3)
    save_shards("set/y_{}.npy", Y, 3)
    for name, array in change.items():
        Path(f"set/{name}.npy").unlink() if array is None else save(f"set/{name}.npy", array)
    with pytest.raises(FvsvmError, match=message):
        vectors()


@pytest.mark.parametrize(
    ("name", "message"), [("x-{}-of-3", "one of 3 shards"), ("x_fold{}", "several matrices")]
)
def test_numbered_files_that_are_no_whole_set_are_refused(name, message):
    save_shards(f"set/{name}.npy", X, 2)
    with pytest.raises(FvsvmError, match=message):
        vectors(labels=save("y.npy", Y))


def test_files_that_the_data_does_not_need_are_not_read():
    save("set/resnet.npy", X)
    save("set/y.npy", Y)
    Path("set/scaler.pkl").touch()
    Path("set/paths.txt").write_text("a\n")
    save("set/old_embeddings/0.npy", -X)
    save("set/model.pt", torch.nn.Linear(2, 2))
    assert_vectors(vectors())


def test_the_limit_on_open_files_is_raised_or_named(monkeypatch):
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    save_shards("set/x{}.npy", np.ones((200, 1)), 200)
    save("set/y.npy", np.arange(200) % 2)

    def refuse(*_):
        raise ValueError("not allowed to raise maximum limit")

    resource.setrlimit(resource.RLIMIT_NOFILE, (150, hard))
    try:
        with monkeypatch.context() as patch:
            patch.setattr(resource, "setrlimit", refuse)
            with pytest.raises(FvsvmError, match=r"201 files .* \(ulimit -n\)"):
                vectors()
        assert len(vectors().matrices) == 200
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.parametrize(
    "held",
    [
        {"features": TX.bfloat16(), "labels": TY, "network": "resnet", "paths": ["a"] * 24},
        {"train": {"x": torch.nn.Parameter(TX), "y": list(map(str, Y))}},
        (TX.half(), TY),
        [TX.T.contiguous().T, TY.tolist()],
        (TX, torch.eye(5)[TY]),
        (list(TX.split(7)), list(TY)),
        {"features": list(TX.split(7)), "labels": list(TY.split(7))},
        {"features": list(TX.split(8)), "labels": list(TY.split(8))},
        list(zip(TX.split(7), TY.split(7), strict=True)),
        list(zip(TX, Y.tolist(), strict=True)),
    ],
)
@pytest.mark.parametrize("zipped", [True, False])
def test_vectors_in_a_torch_file(held, zipped):
    assert_vectors(vectors(save("set.pth", held, _use_new_zipfile_serialization=zipped)))


def test_a_torch_file_gives_what_the_other_files_lack():
    save("set/x.npy", X)
    assert_vectors(vectors(save("x.pt", TX), labels=save("set/labels.pt", TY)))
    assert_vectors(vectors())


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.filterwarnings("ignore:Validating sparse")
@pytest.mark.parametrize(
    ("held", "message"),
    [
        ({"x": TX, "y": Trap()}, "never unpickled"),
        ({"x": X, "y": TY}, r"\(numpy.*torch.from_numpy"),
        ({"x": TX.to_sparse(), "y": TY}, "save dense ones"),
        ({"x": TX[:1, :1].expand(1 << 24, 1 << 20), "y": TY}, "bytes to read into memory"),
        ({"x": TX, "paths": ["a"] * 24}, "set.pt:x has no labels"),
        ([TX, TX[:, :2], TX], "item 1 of set.pt has 2 dimensions where 3"),
        ([TY.tolist(), TX], "holds no vectors"),
        ({"x": TX, "y": [None, *Y[1:].tolist()]}, "whole numbers or text"),
        ({"a": {"x": TX}, "a/x": -TX, "y": TY}, "two arrays called a/x"),
    ],
)
def test_a_bad_torch_file_is_named(held, message):
    with pytest.raises(FvsvmError, match=message):
        vectors(save("set.pt", held))
    assert not Path("sprung").exists()


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_a_pickle_protocol_that_torch_cannot_load_safely_is_named():
    with pytest.raises(FvsvmError, match="pickle_protocol"):
        vectors(save("set.pt", (TX, TY), pickle_protocol=4))


def test_a_torch_file_that_was_zipped_again_is_not_mapped():
    with (
        zipfile.ZipFile(save("set.pt", (TX, TY))) as old,
        zipfile.ZipFile("new.pt", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert_vectors(vectors("new.pt"))


@pytest.mark.parametrize("name", ["set.pt", "set.h5"])
@pytest.mark.parametrize("size", [0, 40, -100])
def test_a_file_that_is_cut_short_is_named(name, size):
    Path(name).write_bytes(Path(save(name, {"x": TX, "y": TY})).read_bytes()[:size])
    with pytest.raises(FvsvmError, match=f"{name} is damaged"):
        vectors(name)


@pytest.mark.parametrize("options", [{}, {"chunks": True}, {"compression": "gzip"}])
@pytest.mark.parametrize("small", [0, 1 << 20])
def test_vectors_in_hdf5(options, small, monkeypatch):
    monkeypatch.setattr(files, "SMALL_BYTES", small)
    monkeypatch.setattr(files, "BLOCK_BYTES", 50)
    held = {"train/x": X[:20].astype(">f2"), "train/y": Y[:20].astype("S"), "test/x": X[20:]}
    held["test/y"] = np.array([str(each) for each in Y[20:]], h5py.string_dtype())
    assert_vectors(manifest := vectors(save("set.hdf5", held, **options)))
    assert manifest.splits.tolist() == ["train"] * 20 + ["test"] * 4
    assert isinstance(manifest.matrices.arrays[0], np.memmap) == (not options or not small)


def test_byte_strings_are_utf_8():
    names = np.array(["café".encode(), b"tea"])
    assert vectors(save("set.h5", {"x": X[:2], "y": names})).classes == ["café", "tea"]
    assert vectors(save("x.npy", X[:2]), labels=save("y.npy", names)).classes == ["café", "tea"]


@pytest.mark.parametrize("kind", ["link", "external", "virtual", "huge"])
def test_hdf5_that_reaches_beyond_its_file_is_refused(kind):
    X.tofile("raw")
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource(save("other.h5", {"x": X}), "x", X.shape)
    with h5py.File(save("set.h5", {"a/y": Y}), "a") as file:
        if kind == "link":
            file["a/x"] = h5py.ExternalLink("other.h5", "x")
        elif kind == "external":
            file.create_dataset("a/x", X.shape, X.dtype, external="raw")
        elif kind == "virtual":
            file.create_virtual_dataset("a/x", layout)
        else:
            file.create_dataset("a/x", (1 << 24, 1 << 20), X.dtype, chunks=True)
    with pytest.raises(FvsvmError, match="limit" if kind == "huge" else "a/x .* never followed"):
        vectors("set.h5")


def test_a_missing_library_is_named_and_skips_no_bag(monkeypatch):
    save("set/a/1.h5", {"features": X})
    monkeypatch.setitem(sys.modules, "h5py", None)
    for read in (lambda: vectors("set/a/1.h5"), lambda: read_bag("set/a/1.h5", 3)):
        with pytest.raises(FvsvmError, match="pip install h5py") as caught:
            read()
        assert not isinstance(caught.value, UnreadableImageError)


def test_class_folders_hold_bags_of_any_format_under_any_name():
    save("set/labels/0.npy", BAGS[0])
    save("set/labels/1.pt", torch.tensor(BAGS[1]))
    save("set/x/0.h5", {"coords": BAGS[2] + 1, "features": BAGS[2]}, compression="gzip")
    save("set/x/1.pt", {"coords": TX, "feat": torch.tensor(BAGS[3]).bfloat16()})
    save("set/x/1.h5", {"features": BAGS[3]})
    assert assert_bags("set", BAGS[:4]) == ["labels", "labels", "x", "x"]
    assert find_bags(Path("set/x/0.h5"))[1] == [Path("set/x/0.h5")]
    with pytest.raises(UnreadableImageError, match="no descriptors"):
        read_bag(save("patches.h5", {"coords": X}), 3)


def test_folders_of_formats_are_no_classes():
    save("set/h5_files/slide.h5", {"features": X})
    save("set/pt_files/slide.pt", TX)
    with pytest.raises(FvsvmError, match="no class"):
        Bags("bags", root="set").read()


def test_many_bags_in_a_torch_or_hdf5_file():
    save("list.pt", ([torch.tensor(bag).bfloat16() for bag in BAGS], list("012340")))
    save("set.h5", {"descriptors": X, "lengths": LENGTHS, "labels": Y[:6]})
    assert assert_bags("list.pt") == assert_bags("set.h5") == list("012340")


@pytest.mark.parametrize("name", ["set/{}_{{}}.npy", "set/{}/{{}}.npy"])
@pytest.mark.parametrize("form", ["stacked", "paired", "straddling"])
def test_bags_in_shards(name, form):
    save_shards(name.format("labels"), Y[:6], 2)
    if form == "stacked":
        save_shards(name.format("x"), X.reshape(6, 4, 3), 2)
    elif form == "paired":
        save_shards(name.format("lengths"), LENGTHS, 2)
        for number, part in enumerate(np.split(X, [14])):
            save(name.format("x").format(number), part)
    else:
        save("set/offsets.npy", np.r_[0, LENGTHS.cumsum()])
        save_shards(name.format("x"), X, 12)
    assert assert_bags("set", X.reshape(6, 4, 3) if form == "stacked" else BAGS) == list("012340")


def test_shards_of_offsets_and_of_labels_may_divide_one_array():
    save("set/x.npy", X)
    save_shards("set/y_{}.txt", Y[:6], 2)
    for number, lengths in enumerate(np.split(LENGTHS, 2)):
        save(f"set/offsets_{number}.npy", np.r_[0, lengths.cumsum()])
    assert assert_bags("set") == list("012340")


@pytest.mark.slow
def test_the_commands_take_shards_as_they_take_the_whole():
    x, y = blobs(120, 3, 8, signal=0.5)
    x = torch.tensor(x).bfloat16()
    for number, part in enumerate(x.tensor_split([0, 50, 51])):
        save(f"set/emb_{number}.pt", part.clone())
    save("whole.npy", x.float().numpy())
    data = "data=vectors", f"data.labels={save('y.npy', y)}", "cache_dir=cache"
    fixed = "sgd.eta=0.1", "loss.beta=1", "sgd.max_epochs=2", "trainer.accelerator=cpu"
    assert run("train", *data, *fixed, "data.root=set", "output_dir=run").status == 0
    assert run("evaluate", *data, "data.root=set", "model=run", "output_dir=again").status == 0
    assert run("train", *data, *fixed, "data.root=whole.npy", "output_dir=whole").status == 0
    tests = [json.loads(Path(f"{n}/metrics.json").read_text())["test"] for n in ("again", "whole")]
    assert tests[0] == pytest.approx(tests[1])
    rows = csv.DictReader(io.StringIO(run("predict", "model=run", "input=set", "top_k=1").out))
    expected = fvsvm.load("whole").decision_function(x).max(1)
    assert [float(row["score"]) for row in rows] == pytest.approx(expected, abs=1e-5)


def test_minus_one_means_ignore_in_a_split_that_has_no_0():
    held = {"x_train": X[:2], "y_train": [[1, 0], [-1, 1]], "x_test": X[:1], "y_test": [[1, -1]]}
    assert vectors(save("set.h5", held)).labels().values[2].tolist() == [1, -1]
