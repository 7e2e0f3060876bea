"""What a release wrote opens in every later one. The files in ``format_*`` never change."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fvsvm
from fvsvm.features._encoder import CODERS
from tests.commands.test_trust import table
from tests.conftest import run

FORMAT_1 = Path(__file__).with_name("format_1")
FORMAT_2 = FORMAT_1.with_name("format_2")
FORMAT_3 = FORMAT_1.with_name("format_3")
EXTRACTION = "data=vectors", "data.root=extraction", "cache_dir=cache"


def expected(name):
    return json.loads((FORMAT_1 / name).read_text())


@pytest.mark.parametrize(("path", "scores"), [(".", "scores.json"), ("run", "run_scores.json")])
def test_a_model_opens_with_its_scores(path, scores):
    model = fvsvm.load(FORMAT_1 / path)
    assert model.classes == expected(scores)["classes"]
    found = model.decision_function(FORMAT_1 / "photo.png")
    np.testing.assert_allclose(found, expected(scores)["scores"], atol=1e-3)


@pytest.mark.parametrize("name", ["range", "bands", "tiles"])
def test_a_model_of_format_2_reads_its_image_as_it_did(name):
    wanted = json.loads((FORMAT_2 / "scores.json").read_text())[name]
    model = fvsvm.load(FORMAT_2 / f"{name}.safetensors")
    found = model.decision_function(FORMAT_2 / f"{name}.tif")
    np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_symmetric_descriptors_and_vlad_keep_their_scores():
    wanted = json.loads((FORMAT_2 / "symmetric_vlad.json").read_text())
    model = fvsvm.load(FORMAT_2 / "symmetric_vlad.safetensors")
    np.testing.assert_allclose(model.decision_function(FORMAT_1 / "photo.png"), wanted, atol=1e-3)


def test_a_model_of_format_3_picks_its_slice_and_passes_over_a_blank_image():
    wanted = json.loads((FORMAT_3 / "scores.json").read_text())
    found = fvsvm.load(FORMAT_3 / "run").decision_function(
        [FORMAT_3 / "stack.tif", np.zeros((9, 9))]
    )
    np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_a_run_of_format_3_knows_its_photos_when_they_are_saved_again():
    for path in (FORMAT_3 / "photos").glob("*/*"):
        (folder := Path("photos", path.parent.name)).mkdir(parents=True, exist_ok=True)
        Image.open(path).resize((60, 54)).save(folder / f"{path.stem}.jpg", quality=90)
    given = "data.root=photos", "cache_dir=cache"
    assert (
        run("evaluate", f"model={FORMAT_3}/run", "data=folder", *given, "output_dir=e").status == 0
    )
    assert run("train", f"update={FORMAT_3}/run", *given, "output_dir=u").status == 0
    old, scored, new = (
        {
            Path(row["path"]).with_suffix("")
            for row in table("predictions.csv", folder)
            if row["split"] == "test"
        }
        for folder in (FORMAT_3 / "run", "e", "u")
    )
    assert old == scored == new
    assert json.loads(Path("u/metrics.json").read_text())["update"]["new"] == 0


def test_a_part_from_a_later_release_is_refused_by_its_name(monkeypatch):
    monkeypatch.delitem(CODERS, "vlad")
    with pytest.raises(fvsvm.FvsvmError, match="no coder called 'vlad': upgrade"):
        fvsvm.load(FORMAT_2 / "symmetric_vlad.safetensors")


def test_an_extraction_of_format_2_lends_its_way_to_read_images():
    Path("new").mkdir()
    shutil.copy(FORMAT_2 / "bands.tif", "new")
    given = "data=folder", "data.root=new", f"features.from_model={FORMAT_2}/extraction"
    assert run("extract", *given, "cache_dir=cache", "output_dir=v").status == 0
    wanted = np.load(FORMAT_2 / "extraction/vectors.npy")[:1]
    np.testing.assert_allclose(np.load("v/vectors.npy"), wanted, atol=1e-3)


def test_a_model_of_vectors_scores_an_extraction():
    shutil.copytree(FORMAT_1 / "extraction", "extraction")
    model = FORMAT_1 / "on_vectors.safetensors"
    found = fvsvm.load(model).predict_proba(np.load("extraction/vectors.npy"))
    np.testing.assert_allclose(found, expected("on_vectors.json")["probabilities"], atol=1e-5)
    assert run("evaluate", f"model={model}", *EXTRACTION, "output_dir=e").status == 0
    found = json.loads(Path("e/metrics.json").read_text())["test"]
    assert found == pytest.approx(expected("on_vectors.json")["test"], abs=1e-5)


def test_an_extraction_trains_whole_and_lends_its_vocabulary():
    shutil.copytree(FORMAT_1 / "extraction", "extraction")
    assert run("train", *EXTRACTION, "output_dir=run", "sgd.max_epochs=2").status == 0
    samples = json.loads(Path("run/metrics.json").read_text())["samples"]
    assert samples == expected("extraction/metrics.json")["samples"]
    Path("new").mkdir()
    shutil.copy(FORMAT_1 / "photo.png", "new")
    given = "data=folder", "data.root=new", "features.from_model=extraction", "cache_dir=cache"
    assert run("extract", *given, "output_dir=v").status == 0
    wanted = expected("on_vectors.json")["photo"]
    np.testing.assert_allclose(np.load("v/vectors.npy"), wanted, atol=1e-3)


@pytest.mark.parametrize("version", [3, None])
def test_a_newer_or_unfinished_extraction_is_refused(version):
    metrics = Path(shutil.copytree(FORMAT_1 / "extraction", "extraction"), "metrics.json")
    metrics.write_text(json.dumps(json.loads(metrics.read_text()) | {"format_version": version}))
    if not version:
        metrics.unlink()
    result = run("train", *EXTRACTION)
    assert result.status == 1
    assert ("upgrade fvsvm" if version else "unfinished") in result.err


def test_a_newer_run_is_refused_and_left_as_it_is():
    metrics = Path(shutil.copytree(FORMAT_1 / "run", "run"), "metrics.json")
    metrics.write_text(text := json.dumps(json.loads(metrics.read_text()) | {"format_version": 3}))
    assert "upgrade fvsvm" in run("train", "output_dir=run", "cache_dir=cache").err
    assert metrics.read_text() == text
