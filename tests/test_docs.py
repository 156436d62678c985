"""Every example in the docs and docstrings runs."""

import dataclasses
import doctest
import importlib
import inspect
import os
import pkgutil
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import layoutir as lir
from layoutir.cli.main import main

ROOT = Path(__file__).parent.parent


def blocks_of(page):
    blocks = re.findall(r"```(python|lir|sh)\n(.*?)```", page.read_text(), re.S)
    if "on this page is one script" in page.read_text():
        return [("python", "\n\n".join(code for _, code in blocks))]
    return blocks


BLOCKS = [
    pytest.param(language, code, id=f"{page.name}-{number}")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, (language, code) in enumerate(blocks_of(page))
]


def run_commands(code, folder):
    """All but `make`, which is how these tests themselves are run."""
    for name in ("proofs", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    targets = re.findall(r"(?m)^make ([\w-]+)", code)
    assert all(f"\n{target}:" in (ROOT / "Makefile").read_text() for target in targets)
    script = re.sub(r"(?m)^make .*|\.venv/bin/", "", code)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, check=True)


@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_code_blocks(language, code, tmp_path):
    path = tmp_path / f"example.{language}"
    path.write_text(code)
    if language == "sh":
        run_commands(code, tmp_path)
    elif language == "lir":
        assert lir.load(path).rules if "@converts" in code else main(["prove", str(path)]) == 0
    else:
        assert "assert" in code
        runpy.run_path(str(path))


def test_docstrings():
    modules = [
        importlib.import_module(m.name) for m in pkgutil.walk_packages(lir.__path__, "layoutir.")
    ]
    known = {"lir": lir, "np": np, "Chain": lir.Chain}
    results = [doctest.testmod(module, extraglobs=known) for module in modules]
    assert sum(r.attempted for r in results) > 10 and not any(r.failed for r in results)


def public_callables():
    """Each with the docstring that describes it."""
    for module in (lir, lir.primitives, lir.layouts, lir.testing):
        for name in module.__all__:
            thing = getattr(module, name)
            if not getattr(thing, "__module__", "").startswith("layoutir"):
                continue
            if inspect.isfunction(thing):
                yield name, thing, thing.__doc__
            elif inspect.isclass(thing) and not issubclass(thing, Exception):
                is_result = dataclasses.is_dataclass(thing) or issubclass(thing, tuple | lir.Kernel)
                yield name, (lambda: None) if is_result else thing.__init__, thing.__doc__
                for key, method in inspect.getmembers(thing, callable):
                    is_ours = str(getattr(method, "__module__", "")).startswith("layoutir")
                    if is_ours and (key == "__call__" or not key.startswith("_")):
                        yield f"{name}.{key}", method, inspect.getdoc(method)


def test_public_callables_have_types_and_explain_their_arguments():
    faults, count = [], 0
    for name, function, doc in public_callables():
        (prose, _, example), count = (doc or "").partition(">>>"), count + 1
        faults += [f"{name} has no example"] * (not example)
        for key, parameter in inspect.signature(function).parameters.items():
            if key != "self" and parameter.annotation in ("Any", parameter.empty):
                faults.append(f"{name} has no type for {key}")
            if key != "self" and not re.search(rf"\b{key}\b", prose):
                faults.append(f"{name} does not explain {key}")
    assert count > 100 and faults == []


def test_the_api_page_names_everything():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in lir.__all__ if not re.search(rf"`{name}\b", page)] == []


def test_the_demo(capsys):
    runpy.run_path(str(ROOT / "examples" / "demo.py"), run_name="__main__")
    assert "byte for byte" in capsys.readouterr().out
