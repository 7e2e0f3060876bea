"""``data.corrections`` in the commands: finished runs, updates, and which samples are scored."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fvsvm
from fvsvm.runtime.files import checksum
from tests.conftest import NO_SEARCH, TINY, run
from tests.pipeline.updating.conftest import encoded  # noqa: F401
from tests.pipeline.updating.runs import changes, on_vectors, paths_in, results, rows_of, update
from tests.problems import blobs

FIXED = "loss=softmax", "sgd.eta=0.1", "sgd.max_epochs=12"
VECTORS = "data=vectors", "data.root=set.npz", "cache_dir=cache"
X, Y = blobs(200, signal=0.6)


def corrections(labels, name="c.csv"):
    Path(name).write_text("path,label\n" + "".join(f"{k},{v}\n" for k, v in labels.items()))
    return f"data.corrections={name}"


def column(folder, name):
    return {row["path"]: row[name] for row in rows_of(folder)}


def warnings_of(metrics):
    return {each["kind"]: each["message"] for each in metrics["warnings"]}


def test_an_update_has_the_corrected_labels_and_the_old_splits_and_vectors(trained, encoded):  # noqa: F811
    tested, trains = (sorted(paths_in(trained.folder, split)) for split in ("test", "train"))
    labels = {tested[0]: "down", trains[0]: "new", tested[-1]: ""}
    found = update(trained.folder, "new", corrections(labels))
    assert changes(found) == {"relabelled": 2, "removed": 1, "new_classes": ["new"]}
    typed = {str(trained.photos / name): label for name, label in labels.items()}
    expected = {k: v for k, v in (column(trained.folder, "label") | typed).items() if v}
    assert column("new", "label") == expected
    assert column("new", "split").items() < column(trained.folder, "split").items()
    assert not encoded


def test_later_updates_inherit_the_file_and_warn_if_another_undoes_it():
    on_vectors("a", X, Y, *FIXED, corrections({0: 1, 1: "", 2: 2, 3: 0}))
    assert not changes(update("a", "b"))
    found = update("b", "c", corrections({3: 0, 4: 0}, "other.csv"))
    assert changes(found) == {"relabelled": 2, "new": 1}
    assert "again: 2, as 0." in warnings_of(found)["undone_corrections"]
    corrections({3: 1, 4: 0, 5: ""}, "other.csv")
    assert "undone_corrections" not in warnings_of(update("c", "d"))
    assert (
        "again: 3," in warnings_of(update("d", "e", "data.corrections=null"))["undone_corrections"]
    )
    assert column("e", "label") == {str(row): str(label) for row, label in enumerate(Y)}


def test_an_update_unlearns_wrong_labels_that_the_weights_had_memorised():
    x, y = blobs(1500, dimension=1000, signal=0.08)
    is_wrong = np.arange(len(y)) % 31 == 0
    on_vectors("old", x, (y + is_wrong) % 5, "loss=softmax")
    update("old", "new", corrections({row: y[row] for row in np.flatnonzero(is_wrong)}))
    rows = [row for row in map(int, paths_in("old", "train")) if is_wrong[row]]
    before, after = ((fvsvm.load(f).predict(x[rows]) == y[rows]).mean() for f in ("old", "new"))
    assert before < 0.7 < 0.9 < after


@pytest.mark.parametrize("label", [2, ""])
def test_an_update_refuses_corrections_whose_rows_have_moved(label):
    on_vectors("a", X, Y, corrections({10: label}), *FIXED)
    np.savez("set.npz", x=X[2:], y=Y[2:])
    refused = run("train", "update=a", "output_dir=b")
    assert (refused.status, "may now mean another by 10" in refused.err) == (1, True)
    np.savez("set.npz", x=X[:-2], y=Y[:-2])
    assert changes(update("a", "c")) == {"removed": 2}


def test_a_run_without_its_update_file_may_lose_a_test_sample():
    on_vectors("old", X, Y, *FIXED)
    Path("old/update.safetensors").unlink()
    gone, other, *_ = sorted(paths_in("old", "test"))
    found = update("old", "new", corrections({gone: "", other: (Y[int(other)] + 1) % 5}))
    assert changes(found) == {"relabelled": 1, "removed": 1}
    assert paths_in("new", "test") == paths_in("old", "test") - {gone}


def test_a_finished_run_is_known_by_what_its_corrections_say():
    on_vectors("a", X, Y, *FIXED, corrections({0: 1, 1: ""}))
    again = results("a", *VECTORS, *FIXED, corrections({1: "", 0: 1}, "2024_01"))
    assert "already finished" in again["said"]
    for other in ([corrections({0: 2, 1: ""})], []):
        assert (
            "other settings or data" in run("train", "output_dir=a", *VECTORS, *FIXED, *other).err
        )


def test_a_run_whose_config_lacks_the_key_is_finished_and_updates():
    on_vectors("a", X, Y, *FIXED)
    *lines, _ = Path("a/config.yaml").read_bytes().splitlines(keepends=True)
    lines.remove(b"  corrections: null\n")
    text = b"".join(lines)
    Path("a/config.yaml").write_bytes(text + f"# checksum {checksum(text)} config.yaml\n".encode())
    assert "already finished" in results("a", *VECTORS, *FIXED)["said"]
    assert changes(update("a", "b", corrections({0: 1}))) == {"relabelled": 1}


@pytest.mark.parametrize("labels", [{}, {0: 1, 5: 1}, {0: "", 5: ""}])
def test_evaluate_scores_the_held_out_photos_whatever_the_corrections(trained, labels):
    given = corrections({f"across/{n}.png": "down" if v else "" for n, v in labels.items()})
    data = "data=folder", f"data.root={trained.photos}", f"cache_dir={trained.cache}"
    results("own", *data, *TINY, *NO_SEARCH, corrections({"down/0.png": "across"}, "own.csv"))
    for number, (model, key) in enumerate(
        [(trained.folder, given), ("own", given), ("own", "data.corrections=own.csv")]
    ):
        results(f"e{number}", f"model={model}", *data, key, command="evaluate")
        assert paths_in(f"e{number}", "test") == paths_in(model, "test") - (
            {f"across/{n}.png" for n, v in labels.items() if not v and key == given}
        )


def test_fuse_tells_the_test_samples_that_trained_its_models():
    key = corrections({row: (row + 1) % 5 for row in range(0, 200, 7)})
    on_vectors("a", X, Y, *FIXED, key)
    shutil.copytree("a", "b")
    same = results("same", "models=[a,b]", *VECTORS, key, command="fuse")
    assert paths_in("same", "test") == paths_in("a", "test")
    assert "trained_on" not in warnings_of(same)
    other = results("other", "models=[a,b]", *VECTORS, command="fuse")
    unseen = paths_in("other", "test") & paths_in("a", "test")
    assert f"on the other {len(unseen)}." in warnings_of(other)["trained_on"]


def test_extract_writes_the_corrected_labels(trained):
    key = corrections({"across/0.png": "down", "slanted/0.png": ""})
    data = "data=folder", f"data.root={trained.photos}", f"cache_dir={trained.cache}", key
    results("out", *data, f"features.from_model={trained.folder}", command="extract")
    labels = np.concatenate([np.load(file) for file in Path("out").glob("*labels*.npy")])
    assert np.unique(labels, return_counts=True)[1].tolist() == [9, 11, 9]


def test_extract_refuses_corrections_for_photos_without_labels(trained):
    data = "data=folder", f"data.root={trained.photos / 'down'}", corrections({"0.png": ""})
    assert "no labels to correct" in run("extract", *data).err
