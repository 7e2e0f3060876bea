import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.conftest import TINY, run, write_photos

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@each_notebook
def test_a_notebook_uses_only_the_public_surface(path):
    cells = nbformat.read(path, as_version=4).cells
    assert not any(re.search(r"\._[a-z]|from fvsvm\.|import fvsvm\.", c.source) for c in cells)


@each_notebook
def test_a_notebook_is_saved_with_the_outputs_of_one_clean_run(path):
    """``make notebooks`` saves them."""
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    for cell in cells:
        if re.search(r"\b(print|display|show|study)\(", cell.source) and "def " not in cell.source:
            assert cell.outputs, cell.source
    outputs = [output for cell in cells for output in cell.outputs]
    assert not [
        each for each in outputs if each.output_type == "error" or "stderr" in each.values()
    ]
    assert any("image/png" in each.get("data", {}) for each in outputs)
    text = "\n".join(each.get("text") or each.data["text/plain"] for each in outputs)
    assert not re.findall(r"(?<![\w.])/\w+/\S*|\w+://\S*|.*Warning.*", text)  # paths and hosts
    assert path.stat().st_size < 300_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The notebooks share their runs and their cache."""
    return tmp_path_factory.mktemp("notebooks")


@pytest.mark.slow
@pytest.mark.parametrize("own_data", [False, True])
@each_notebook
def test_a_notebook_runs_and_draws(path, own_data, folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    notebook = nbformat.read(path, as_version=4)
    (parameters,) = (
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())
    )
    if own_data:
        if not (data := folder / "my photos").exists():
            write_photos(data, 20)
        if path.stem == "embeddings":
            given = "data=folder", f"data.root={data}", *TINY[:5], f"output_dir={folder}/vectors"
            assert run("extract", *given).status == 0
            data = folder / "vectors"
        parameters.source += f"\nDATA = {str(data)!r}"
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    text = "".join(output.get("text", "") for output in outputs)
    expected = {
        "modules": "End to end",
        "errors": "% of",
        "studies": "sign_test",
        "embeddings": "on the test part",
    }
    assert expected[path.stem] in text
    nbformat.write(notebook, path.name)  # to look at, among pytest's temporary files
