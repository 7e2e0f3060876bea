"""What the README and the manual tell users to type works."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torch.nn.functional import avg_pool2d, pad

import fvsvm
from fvsvm.cli import catalog
from fvsvm.features import config, encoder, presets
from fvsvm.features.descriptors import patches, pyramid
from fvsvm.svm import losses
from tests.conftest import TINY, run, stripes, train, write_photos
from tests.problems import blobs

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
# These need a download, a public set's files or a cluster, so only their settings are checked.
ELSEWHERE = re.compile(
    r"data=(voc|yolo|imagenet|cub|coco|parquet|webdataset|cifar10|torchvision)"
    r"|features=((fv_)?cnn|dinov2|auto time)|trainer\.devices|threads=8|TensorBoard"
    r"|=\$(TILES|COREL|OUT)/"
)
QUICK = "sgd.eta=1", "sgd.max_epochs=3"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text("utf-8"), re.S)


def commands(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if found := re.search(r"-m fvsvm\.(\w+)(.*)", line):
            yield found[1], shlex.split(found[2], comments=True)


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """The files that the pages speak of."""
    base, (x, y) = tmp_path_factory.mktemp("examples"), blobs(100, 2, 8, signal=1)
    photos = write_photos(base / "photos", 6, {"cat": 0.0, "dog": 1.5})
    for name in ("new_photos", "more"):
        shutil.copytree(photos / "cat", base / name)
    for name in ("one.jpg", "two.jpg"):
        stripes(0.0, 99).save(base / name)
    for name, numbers in (("train", "0123"), ("test", "45")):
        lines = (f"photos/{c}/{n}.png,{c}\n" for c in ("cat", "dog") for n in numbers)
        (base / f"{name}.csv").write_text("".join(lines))
    lines = (f"photos/{c}/{n}.png,{c},{n}\n" for c in ("cat", "dog") for n in range(6))
    (base / "tiles.csv").write_text("path,label,specimen\n" + "".join(lines))
    (base / "corrections.csv").write_text("path,label\ncat/1.png,dog\ncat/2.png,\n")
    np.save(base / "embeddings.npy", x)
    np.savetxt(base / "labels.txt", y, "%d")
    np.savez(base / "set.npz", X_train=x[:80], y_train=y[:80], X_test=x[80:], y_test=y[80:])
    np.savez(base / "clips.npz", descriptors=x.reshape(20, 5, 8), labels=y[:20])
    small = np.stack([stripes(1.5 * label, n, (28, 28)) for n, label in enumerate(y[:20])])
    np.savez(base / "pathmnist.npz", train_images=small, train_labels=y[:20, None])
    for number in range(20):
        (base / f"clips/{y[number]}").mkdir(parents=True, exist_ok=True)
        np.save(base / f"clips/{y[number]}/{number}.npy", x[number : number + 10 : 2])
    train(photos, base / "runs/a", base / "cache", *QUICK)
    shutil.copytree(base / "runs/a", base / "runs/b")
    return base


@pytest.fixture
def _among_examples(examples, tmp_path, monkeypatch):
    shutil.copytree(examples, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")


@pytest.mark.slow
@pytest.mark.usefixtures("_among_examples")
@pytest.mark.parametrize(
    "page", [p for p in sorted(PAGES.keys() - {"tutorial"}) if any(commands(p))]
)
def test_the_commands_run(page):
    """With small features and few passes, and on photos in place of the digits.

    ``test_tutorial.py`` runs the tutorial's as they are.
    """
    for name, words in commands(page):
        line, keys, more = " ".join(words), {word.partition("=")[0] for word in words}, []
        if ELSEWHERE.search(line) or (name == "study" and page == "benchmarks"):
            more = ["--cfg", "job"]
        elif name in ("train", "extract", "study"):
            more = ["overwrite=true", *QUICK * (name != "extract")]
            more += ["data=folder", "data.root=photos"] * ("data" not in keys)
            more += TINY[1:5] * ("data=vectors" not in words)
            more = more[:1] if "update" in keys else more  # which keeps its settings
        result = run(name, *words, *more, *["cache_dir=xdg"] * (name == "cache"))
        assert result.status == 0, f"{name} {line}: {result.err}"


@pytest.mark.slow
@pytest.mark.usefixtures("_among_examples")
@pytest.mark.parametrize("page", ["README", "python", "trust", "update"])
def test_the_python_runs(page, monkeypatch):
    x, y = blobs(60, 2, 8, signal=2)
    sets = [x[number % 2 :: 2] * (1 + number / 100) for number in range(60)]
    names = {"X": x, "y": y, "X_test": x, "y_test": y, "bags": sets, "fvsvm": fvsvm}
    images = sorted(Path("photos").glob("*/*"))
    labels = [image.parent.name for image in images]
    names |= {"images": images, "labels": labels, "test_images": images, "test_labels": labels}
    names |= {"new_images": ["one.jpg"], "new_labels": ["cat"]}
    small = {"gaussians": 2, "vocabulary_descriptors": 3000, "em_iterations": 2}
    real = presets._preset
    monkeypatch.setattr(presets, "_preset", lambda name: real(name) if name == "cnn" else small)
    monkeypatch.setitem(fvsvm.SVMClassifier.__init__.__kwdefaults__, "max_epochs", 3)
    for block in blocks(page, "python")[: -2 if page == "python" else None]:  # those take tensors
        exec(block, names)
    assert Path({"trust": "why.png", "update": "cache"}.get(page, "model.safetensors")).exists()


@pytest.mark.slow
@pytest.mark.usefixtures("_among_examples")
def test_the_exported_model_labels_a_turned_photo_without_fvsvm():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # upright, the cat's stripes are the dog's
    stripes(0.0, 99).convert("L").save("one.jpg", exif=exif)
    assert run("export", *dict(commands("predicting"))["export"]).status == 0
    barred = "import sys; sys.modules.update(fvsvm=None, torch=None, onnx=None)\n"
    example = barred + blocks("predicting", "python")[0]
    shown = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True)
    assert shown.returncode == 0, shown.stderr
    label, probability, novelty = shown.stdout.split()
    assert float(novelty) == pytest.approx(fvsvm.load("runs/a").novelty("one.jpg")[0], abs=0.02)
    assert label == "dog"
    wanted = fvsvm.load("runs/a").predict_proba("one.jpg").max()
    assert float(probability) == pytest.approx(wanted, abs=1e-3)


@pytest.mark.slow
@pytest.mark.usefixtures("_among_examples")
def test_the_example_server_labels_an_upload():
    exec(blocks("predicting", "python")[1], names := {})
    assert names["label"](Path("photos/dog/0.png").read_bytes()) == "dog"
    with pytest.raises(fvsvm.FvsvmError):
        names["label"](b"no photo")


def test_the_pipeline_from_torch_modules_learns():
    torch.manual_seed(0)
    labels = torch.arange(256) % 2
    pixels = np.stack([stripes(1.5 * (n % 2), n, (32, 32)) for n in range(256)])
    names = {"images": torch.tensor(pixels).permute(0, 3, 1, 2) / 255, "labels": labels}
    pipeline, layer = blocks("python", "python")[-2:]
    exec(pipeline.replace("Mixture(16,", "Mixture(2,"), names)
    assert (names["svm"](names["vectors"]).argmax(1) == labels).float().mean() > 0.95
    exec(layer, names)
    assert names["layer"].gmm.log_variance_factors.any()


def test_the_example_loss_and_descriptor_learn(trained, monkeypatch):
    names = (
        {"__name__": __name__, "pad": pad, "avg_pool2d": avg_pool2d}
        | vars(losses)
        | vars(patches)
        | vars(pyramid)
    )
    monkeypatch.setitem(losses.LOSSES, "all_rivals", None)  # so that it is taken out again
    for block in blocks("development", "python"):
        exec(block, names)
    x, y = blobs(signal=0.6)
    svm = fvsvm.SVMClassifier(loss="all_rivals", max_epochs=3, random_state=0)
    assert svm.fit(x[:200], y[:200], x[200:300], y[200:300]).score(x[300:], y[300:]) > 0.9
    monkeypatch.setitem(encoder.DESCRIPTORS, "brightness", names["Brightness"])
    monkeypatch.setattr(config, "DESCRIPTOR_NAMES", ("brightness",))
    metrics = train(trained.photos, "run", "cache", "features.descriptors=[brightness]")
    assert metrics["test"]["top1"] > 0.8
    assert fvsvm.load("run").predict(stripes(0.0, 99)) == ["across"]


@pytest.mark.parametrize("page", ["development", "method"])
def test_the_code_that_a_page_points_to_is_there(page):
    text, package = PAGES[page].read_text("utf-8"), Path(fvsvm.__file__).parent
    files = re.findall(r"`((?:\w+/)+\w+\.py)`", text)
    assert files
    assert [f for f in files if not ((package / f).exists() or (package.parent / f).exists())] == []
    for name, file in re.findall(r"`([\w.]+)` (?:in|of) `((?:\w+/)+\w+\.py)`", text):
        source = (package / file).read_text("utf-8")
        assert all(re.search(rf"(def |class |\n){part}\b", source) for part in name.split(".")), (
            name
        )


def test_every_setting_is_documented():
    text = "".join(path.read_text("utf-8") for path in PAGES.values())
    keys = set()
    for command in ("train", "predict", "evaluate", "extract", "fuse", "export", "study", "cache"):
        keys.update(catalog.keys_of(command))
        for group in set(catalog.groups_of(command)) - {"logger"}:
            for choice in catalog.choices(group):
                keys.update(catalog.keys_of(f"{group}/{choice}", group))
    assert len(keys) > 90
    for key in {re.sub(r"(data\.options)\..*", r"\1", key) for key in keys}:
        assert re.search(rf"[` ']{re.escape(key)}[`=]", text), key


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text("utf-8")
    ):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
