"""Every notebook runs, and is saved with its pictures."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.kernels import needs

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
# These take a minute each. The tests of models and of examples run the same code.
LONG = ("07", "08")


def pictures(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    forms = (output.get("data", {}) for output in outputs)
    return sum("<svg" in x.get("text/html", "") and "image/png" in x for x in forms)


@needs("g++", "qemu-hexagon", "ld.lld")
@pytest.mark.parametrize(
    "path",
    [pytest.param(x, marks=[pytest.mark.thinned(0)] * (x.name[:2] in LONG)) for x in NOTEBOOKS],
    ids=lambda path: path.stem,
)
def test_notebooks(path):
    notebook = nbformat.read(path, 4)
    saved = pictures(notebook)
    assert pictures(NotebookClient(notebook, timeout=300).execute(cwd=path.parent)) == saved > 0
