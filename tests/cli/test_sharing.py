"""The files that people share name no folder above the data's root."""

import html
import shutil
from pathlib import Path

import pytest

from fvsvm import ImageClassifier
from fvsvm.pipeline.private_paths import PathCleaner
from tests.conftest import NO_SEARCH, TINY, run, train, write_photos

HOME = "secret (v1.2 of) it's"


@pytest.fixture
def home(trained):
    shutil.copytree(trained.photos, f"{HOME}/photos")
    Path(HOME, "photos/down/torn.png").write_text("no image")
    return Path(HOME).absolute()


def clean_page(path):
    page = html.unescape(Path(path).read_text("utf-8"))
    words = "secret", "v1.2", Path.cwd().name, Path.cwd().parent.name
    assert [line[:300] for line in page.splitlines() if any(w in line for w in words)] == []
    return page


def succeed(*arguments):
    result = run(*arguments)
    assert result.status == 0, result.err


@pytest.mark.parametrize("start", ["{}", HOME, f"./{HOME}", f"../{{.parent.name}}/{HOME}", "~"])
def test_a_run_names_nothing_above_its_root(start, home, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    start = start.format(home)
    given = f"data.root={start}/photos/", f"output_dir={start}", f"cache_dir={start}/cache"
    succeed("train", "data=folder", *given, *TINY, *NO_SEARCH)
    page = clean_page(home / "report.html")
    assert "<li>down/torn.png<" in page
    assert "data.root=photos output_dir=. cache_dir=cache" in page
    assert b"secret" not in (home / "model.safetensors").read_bytes()
    assert "secret" in (home / "predictions.csv").read_text()


@pytest.mark.slow
def test_nor_do_an_update_a_fusion_and_an_evaluation(home):
    train(home / "photos", home / "a", home / "cache")
    write_photos(home / "photos", 2, first=20)
    data = "data=folder", f"data.root={home}/photos", f"cache_dir={home}/cache"
    succeed("train", f"update={home}/a", "output_dir=b")
    assert "Samples since a:" in clean_page("b/report.html")
    succeed("fuse", f'models=["{home}/a","{home}/a"]', *data, "output_dir=c")
    assert "<bdi>a</bdi>" in clean_page("c/report.html")
    succeed("evaluate", f"model={home}/a", *data, "output_dir=d")
    assert "model=a " in clean_page("d/report.html")


def test_nor_do_an_archive_and_a_list_of_absolute_paths(home):
    train(shutil.make_archive(str(home / "set"), "zip", home / "photos"), "a", "cache")
    assert "<li>down/torn.png<" in clean_page("a/report.html")
    rows = (f"{path},{path.parent.name}\n" for path in sorted(home.glob("photos/*/*")))
    Path("list.csv").write_text("path,label\n" + "".join(rows))
    succeed("train", "data=list", "data.train=list.csv", "output_dir=b", "cache_dir=cache", *TINY)
    assert "<li>down/torn.png<" in clean_page("b/report.html")


def test_an_estimators_root_is_the_common_folder_of_its_images(home):
    paths = sorted(home.glob("photos/*/?.png"))
    labels = [path.parent.name for path in paths]
    features = {"gaussians": 2, "pca_dim": 16, "vocabulary_descriptors": 3000}
    model = ImageClassifier(features).fit(paths[::2], labels[::2])
    model.report(paths[1::2], labels[1::2][::-1], "report.html")
    assert '"across/1.png"' in clean_page("report.html")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("as /x/ann/set/a/1.png and /x/ann/set/b/2.png.", "as a/1.png and b/2.png."),
        ("as /x/bob smith/old/1.png, /x/ann/2.png (torn)", "as 1.png, 2.png (torn)"),
        ("models=[/x/ann/a,~/runs/b,../c,runs/d]", "models=[a,b,c,runs/d]"),
        ("--config-dir=/x/ann/conf/", "--config-dir=conf"),
        ("had in /x/ann, though", "had in ., though"),
        ("had in /x/run, as a/1.png", "had in run, as a/1.png"),
        ("classes: /m/0k4j, cats/dogs, 1 / 2", None),
        (r"data.groups=/(\w+)/", None),
        ("data.exclude=[*/masks/*]", None),
    ],
)
def test_paths_in_text_are_shortened_and_other_text_stays(text, shown):
    assert PathCleaner(["/x/ann/set/a/1.png", "/x/ann/set/b/2.png"]).text(text) == (shown or text)


@pytest.mark.parametrize(
    ("paths", "root", "shown"),
    [
        (["/x/ann/set/a/1.png", "/x/bob/2.png"], "/x/ann/set", ["a/1.png", "2.png"]),
        (["/x/ann/1.png", "/y/bob/2.png"], None, ["1.png", "2.png"]),
        (["/x/ann/1.png", "bob/set/2.png", "images[2]"], None, ["1.png", "2.png", "images[2]"]),
        (["set/a/1.png", "set/a/2.png"], "set", None),
        (["train/0", "test/0"], "/x/ann/set.npz", None),
    ],
)
def test_samples_are_named_from_their_root(paths, root, shown):
    assert list(map(PathCleaner(paths, root).path, paths)) == (shown or paths)


@pytest.mark.parametrize(
    ("root", "name", "shown"),
    [
        ("/x/ann/set", "/x/ann/set/a/1.png", "a/1.png"),
        ("/x/ann/set", "ann/set/a/1.png", "a/1.png"),
        ("/x/ann/set", "set/a/1.png", None),
        ("/x/ann/set", "../ann/2.png", "2.png"),
        ("a/set", "a/1.png", None),
    ],
)
def test_a_name_in_the_corrections_loses_only_the_folders_above_the_root(root, name, shown):
    assert PathCleaner([f"{root}/a/1.png", f"{root}/b/2.png"]).name(name) == (shown or name)
