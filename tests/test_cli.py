"""The command, on files."""

import errno
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import layoutir as lir
from layoutir.cli.main import main
from tests.support.kernels import needs

ROOT = Path(__file__).parent.parent
WEIGHTS = ROOT / "examples" / "weights.lir"
FLIP = "def flip_it(x: Tensor[2, 3]):\n    return flip(x, 1)\n"


@pytest.fixture
def layoutir(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        status = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return status, captured.out + captured.err

    return call


def test_the_project_s_own_claims_hold(layoutir):
    status, text = layoutir("prove", ROOT / "proofs" / "look_alikes.lir", ROOT / "examples")
    assert status == 0 and text.endswith(" 0 failed, 0 unknown\n")


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        (f"@not_identity\n{FLIP}", 0, "1 held"),
        (f"@identity\n{FLIP}", 1, "instead of input["),
        (f"@differs(flip_it)\n{FLIP}", 1, "proved: the chains are equivalent"),
        (FLIP, 2, "found no claim"),
        ("def f(", 2, "a.lir:1:"),
        (
            "@not_identity\ndef f(x: Tensor[2]):\n  return crop(pad(x, [(0, 1)], 1), [0], [2], 0)",
            2,
            "promises 0",
        ),
    ],
)
def test_prove_exit_codes(layoutir, source, status, words):
    Path("a.lir").write_text(source)
    result = layoutir("prove", "a.lir")
    assert result[0] == status and words in result[1]


def test_a_bad_file_does_not_hide_the_others(layoutir):
    Path("good.lir").write_text(f"@not_identity\n{FLIP}")
    status, text = layoutir("prove", "missing.lir", "good.lir")
    assert status == 2 and "cannot read missing.lir" in text and "1 held" in text


def test_simplify_prints_a_file_that_reads_back(layoutir):
    path = ROOT / "proofs" / "every_eighth.lir"
    status, text = layoutir("simplify", path)
    program = lir.parse(text)
    assert status == 0 and len(program["pack"].ops) == 1
    assert program["unpack_then_pack"].ops == () and program["unpack_then_pack"].assumptions
    assert list(lir.parse(layoutir("simplify", f"{path}:pack")[1]).chains) == ["pack"]
    assert layoutir("simplify", f"{path}:nope")[0] == 2


@pytest.mark.parametrize("stored", [np.array, np.asfortranarray, lambda w: w.astype(">f4")])
def test_weights_there_and_back(layoutir, stored):
    w = np.random.default_rng(0).random((20, 3, 7, 7), "float32")
    np.save("w.npy", stored(w))
    assert layoutir("run", f"{WEIGHTS}:pack", "w.npy", "-o", "p.npy")[0] == 0
    blocks = np.pad(w, [(0, 12), (0, 13), (0, 0), (0, 0)]).reshape(2, 16, 1, 16, 7, 7)
    assert np.array_equal(np.load("p.npy"), blocks.transpose(0, 2, 4, 5, 3, 1))
    back = ("run", f"{WEIGHTS}:unpack", "p.npy", "-o", "back.npy")
    assert "--size O=" in layoutir(*back)[1]
    assert layoutir(*back, "--size", "O=20", "--size", "I=3")[0] == 0
    assert np.array_equal(np.load("back.npy"), w)


@pytest.mark.parametrize("x", [np.arange(3).astype(ml_dtypes.bfloat16), np.zeros(0, "int8")])
def test_run_on_bfloat16_and_on_nothing(layoutir, x):
    Path("a.lir").write_text(f"def f(x: Tensor['n', '{x.dtype}']):\n    return flip(x)")
    np.save("x.npy", x)
    assert layoutir("run", "a.lir", "x.npy", "-o", "y.npy")[0] == 0
    assert np.load("y.npy").tobytes() == x[::-1].tobytes()


def test_run_loses_nothing_on_bad_input(layoutir, monkeypatch):
    Path("a.lir").write_text(FLIP)
    np.save("x.npy", np.ones((2, 3), "float32"))
    np.save("shape.npy", np.ones((3, 2), "float32"))
    np.save("double.npy", np.ones((2, 3)))
    np.save("pickled.npy", np.array([{}]))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("y.npy").write_text("precious")
    os.symlink("x.npy", "link.npy")
    before = {path: path.read_bytes() for path in Path().iterdir()}

    def refused(source, output, words):
        status, text = layoutir("run", "a.lir", source, "-o", output)
        assert status == 2 and words in text, text
        assert {path: path.read_bytes() for path in Path().iterdir()} == before

    refused("shape.npy", "y.npy", "has shape (3, 2)")
    refused("double.npy", "y.npy", "has dtype float64")
    refused("pickled.npy", "y.npy", "not a whole .npy file")
    refused("cut.npy", "y.npy", "not a whole .npy file")
    refused("absent.npy", "y.npy", "cannot read")
    refused("x.npy", "link.npy", "would overwrite")
    refused("x.npy", "a.lir", "would overwrite")
    refused("x.npy", "absent/y.npy", "cannot write")

    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.posix_fallocate", full_disk, raising=False)
    refused("x.npy", "y.npy", "No space left")


def test_run_in_steps_with_a_progress_bar(layoutir, monkeypatch):
    monkeypatch.setattr("layoutir.cli.run._STEP_BYTES", 100_000)
    Path("a.lir").write_text('def f(x: Tensor["n", "m"]):\n    return transpose(x)\n')
    x = np.random.default_rng(0).random((900, 700), "float32")
    for stored in (x, np.asfortranarray(x), x.astype(">f4")):
        np.save("x.npy", stored)
        status, text = layoutir("run", "a.lir", "x.npy", "-o", "y.npy", "--progress", "--verify")
        assert status == 0 and "100%" in text
        assert np.array_equal(np.load("y.npy"), x.T)
    assert sorted(path.name for path in Path().iterdir()) == ["a.lir", "x.npy", "y.npy"]


@needs("cc")
def test_build(layoutir):
    import tvm

    Path("a.lir").write_text('def f(x: Tensor["n"]):\n    return roll(x, "k", 0)\n')
    build = ("build", "a.lir:f", "-o", "out")
    for more, words in [
        ((), "--size k="),
        (("--size", "q=1"), "no size `q`"),
        (("--target", "tpu"), "no target"),
    ]:
        status, text = layoutir(*build, *more)
        assert status == 2 and words in text and not Path("out").exists()
    assert layoutir(*build, "--target", "cpu", "--size", "k=3", "--verify")[0] == 0
    x, y = np.arange(10, dtype="float32"), np.empty(10, "float32")
    tvm.runtime.load_module("out/kernel.so")["main"](x, y)
    assert np.array_equal(y, np.roll(x, 3))


def test_tvmscript_files(layoutir):
    Path("stages.py").write_text(
        """from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def twice_flipped(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
    tmp = T.alloc_buffer((8,), "int32")
    for i in range(8):
        tmp[7 - i] = A[i]
    for i in range(8):
        B[i] = tmp[7 - i]

@T.prim_func(s_tir=True)
def flipped(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
    for i in range(8):
        B[i] = A[7 - i]
"""
    )
    assert [layoutir("prove", f"stages.py{name}")[0] for name in (":twice_flipped", "", ":x")] == [
        0,
        1,
        2,
    ]
    assert "2 ops -> the identity" in layoutir("simplify", "stages.py")[1]
    assert "found no claim" in layoutir("prove", ".")[1]
    with open("stages.py", "a") as file:
        file.write('flipped = flipped.with_attr("layoutir.claim", "differs twice_flipped")\n')
    assert layoutir("prove", "stages.py") == (
        0,
        "ok      stages.py:12: flipped differs twice_flipped\n1 held, 0 failed, 0 unknown\n",
    )
    Path("stages.py").write_text("raise SystemExit(0)")
    assert layoutir("prove", "stages.py")[0] == 2
