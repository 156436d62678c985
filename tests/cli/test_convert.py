"""`layoutir convert`, with the safetensors library reading and writing the files."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors import torch as for_torch
from safetensors.numpy import load_file, save_file

from layoutir.cli.main import main
from layoutir.frontends.checkpoints import streaming
from tests.support.bit_chains import random_cells

EXAMPLES = Path(__file__).parents[2] / "examples"
SPLIT = """
@converts("*.w", to=["*.w.left", "*.w.right"])
def split_columns(x: Tensor[("n", "2 * m"), "float16"]):
    left, right = split(x, 2, axis=1)
    return left, transpose(right)
"""
TENSORS = {
    "a.w": random_cells((3, 8), "float16"),
    "b.w": random_cells((3, 8), "float16", 1),
    "empty.w": np.zeros((0, 2), "float16"),
    "odd": np.arange(3, dtype=np.uint8),
    "größe": np.array(7),
}


@pytest.fixture
def convert(tmp_path, monkeypatch, capsys):
    """Gives the exit status and what was printed. `in.safetensors` holds `TENSORS`."""
    monkeypatch.chdir(tmp_path)
    save_file(TENSORS, "in.safetensors", {"format": "pt"})

    def run(rules, source="in.safetensors", target="out.safetensors", *options):
        Path("rules.lir").write_text(rules)
        status = main(["convert", "rules.lir", source, "-o", target, *options])
        return status, "".join(capsys.readouterr())

    return run


def files():
    return {
        path: path.read_bytes()
        for path in Path().rglob("*")
        if path.is_file() and path.suffix != ".lir"
    }


def test_a_split_comes_back_as_the_same_file(convert):
    status, said = convert(SPLIT, "in.safetensors", "out.safetensors", "--progress")
    assert status == 0 and "3 tensors became 6, and 2 passed through" in said and "100%" in said
    found = load_file("out.safetensors")
    assert found["b.w.right"].tobytes() == TENSORS["b.w"][:, 4:].T.tobytes() and found["größe"] == 7
    assert safe_open("out.safetensors", "numpy").metadata() == {"format": "pt"}
    assert convert(SPLIT, "out.safetensors", "back.safetensors", "--inverse")[0] == 0
    assert Path("back.safetensors").read_bytes() == Path("in.safetensors").read_bytes()


def save_shards(folder, *shards):
    Path(folder).mkdir()
    for number, shard in enumerate(shards):
        save_file(shard, f"{folder}/part{number}.safetensors", {"format": "pt"})
    places = {name: f"part{k}.safetensors" for k, shard in enumerate(shards) for name in shard}
    index = Path(folder, "model.safetensors.index.json")
    index.write_text(json.dumps({"metadata": {"total_size": 0, "note": 1}, "weight_map": places}))
    return index


def test_the_example_fuses_tensors_of_several_shards(convert):
    q, k, v = (
        random_cells((n, 5), "int16", n + k).view(ml_dtypes.bfloat16)
        for k, n in enumerate((192, 64, 64))
    )
    tensors = {
        "l.q_proj.weight": q,
        "l.k_proj.weight": k,
        "l.v_proj.weight": v,
        "odd": TENSORS["odd"],
    }
    save_shards("model", *(dict(list(tensors.items())[k : k + 2]) for k in (0, 2)))
    rules = (EXAMPLES / "fuse_qkv.lir").read_text()
    assert convert(rules, "model", "fused")[0] == 0
    index = json.loads(Path("fused/model.safetensors.index.json").read_text())
    assert index["metadata"] == {"total_size": 3203, "note": 1}
    fused = load_file(f"fused/{index['weight_map']['l.qkv_proj.weight']}")["l.qkv_proj.weight"]
    pairs = (x.reshape(-1, 2, 32, 5).swapaxes(1, 2).tobytes() for x in (q, k))
    assert fused.tobytes() == b"".join([*pairs, v.tobytes()])
    assert convert(rules, "fused", "back.safetensors", "--inverse")[0] == 0
    back = load_file("back.safetensors")
    assert {x: y.tobytes() for x, y in back.items()} == {x: y.tobytes() for x, y in tensors.items()}


def test_awq_goes_to_marlin_and_back(convert):
    shapes = {
        "l.qweight": ((32, 8), "int32"),
        "l.qzeros": ((2, 8), "int32"),
        "l.scales": ((2, 64), "float16"),
    }
    save_file({name: random_cells(*x) for name, x in shapes.items()}, "awq.safetensors")
    rules = (EXAMPLES / "awq_to_marlin.lir").read_text()
    assert convert(rules, "awq.safetensors", "new.safetensors.index.json")[0] == 0
    assert load_file("new-00001-of-00001.safetensors")["l.qweight"].shape == (2, 128)
    assert convert(rules, "new.safetensors.index.json", "back.safetensors", "--inverse")[0] == 0
    assert Path("back.safetensors").read_bytes() == Path("awq.safetensors").read_bytes()


def test_the_formats_own_4_bit_floats_are_packed(convert):
    words = torch.tensor([[0x21], [0x43]], dtype=torch.uint8)
    for_torch.save_file({"w": words.view(torch.float4_e2m1fn_x2)}, "f4.safetensors")
    rules = '@converts("w")\ndef f(x: Tensor[(2, 2), "float4_e2m1fn"]): return transpose(x)'
    assert convert(rules, "f4.safetensors")[0] == 0
    assert for_torch.load_file("out.safetensors")["w"].view(torch.uint8).tolist() == [
        [0x31],
        [0x42],
    ]


def rule(names, body, shape='("n", 8)', dtype="float16"):
    return f'@converts({names})\ndef f(x: Tensor[{shape}, "{dtype}"]): return {body}\n'


@pytest.mark.parametrize(
    ("rules", "options", "cause"),
    [
        (rule('"*.weight"', "x"), [], "matches no tensor; the nearest is"),
        (rule('"*.w"', "x"), [], "`empty.w` has shape (0, 2), but the chain takes (n, 8)"),
        (rule('"a.w"', "x", dtype="float32"), [], "`a.w` has dtype float16, but `f` has float32"),
        (rule('"a.w", to="odd"', "x"), [], "two tensors would be named `odd`"),
        (rule('"a.w"', "x") + rule('"a.*"', "x").replace(" f(", " g("), [], "takes `a.w` already"),
        (rule('"*.w", to="w"', "x"), [], "must have the same wildcards"),
        (rule('"a.w", "b.w"', "x"), [], "`f` takes 1 tensors"),
        (rule('"a.w"', "bitcast(x, uint4)"), [], "safetensors has no uint4"),
        (rule('"a.w"', "reshape(x, (5, -1))"), [], "`f` cannot take `a.w`"),
        (rule('"a.w"', "x[:, :8]", '("n", 9)'), ["--inverse"], ", 8) of `x` does not come back"),
        (rule('"a.w"', "fill(x, lambda i, j: j > 6, 0)"), ["--inverse"], "loses data"),
        (rule('"a.w"', "pad(x, [(0, 0), (0, p)])", "(n, m)"), ["--inverse"], "--size"),
        (rule('"a.w"', "crop(x, (0, 0), (n, 7), cropped_value=0)"), [], "but `a.w` is not"),
        ("def f(x: Tensor[4]): return x", [], "has no rule"),
    ],
)
def test_a_bad_rule_is_refused_and_nothing_is_written(convert, rules, options, cause):
    Path("out.safetensors").write_text("old")
    before, (status, said) = files(), convert(rules, "in.safetensors", "out.safetensors", *options)
    assert status == 2 and cause in said and files() == before, said


def test_a_name_that_would_be_taken_on_the_way_back_is_warned_of(convert):
    status, said = convert(rule('"a.*", to="*d"', "x"))
    assert status == 0 and "--inverse will not undo this" in said and "`odd`" in said


def test_bad_files_are_refused(convert):
    data = Path("in.safetensors").read_bytes()
    for broken in (data[:-1], data + b"x", data[:20], b"", data.replace(b"[3,8]", b"[4,8]")):
        Path("bad.safetensors").write_bytes(broken)
        assert "truncated, inconsistent" in convert(SPLIT, "bad.safetensors")[1]
    index = save_shards("model", {"a.w": TENSORS["a.w"]}, {"odd": TENSORS["odd"]})
    good = index.read_text()
    for text, cause in [
        (good[:-3], "truncated"),
        ("[]", "no `weight_map`"),
        (good.replace("part1", "part2"), "cannot read"),
        (good.replace("part1", "part0"), "which lacks it"),
        (good.replace('"odd"', '"even"'), "does not say so"),
        (good.replace("part1", "../in"), "no file beside it"),
    ]:
        index.write_text(text)
        assert cause in convert(SPLIT, "model", "new")[1]
    index.write_text(good)
    before = files()
    for source, target in [("in.safetensors", "in.safetensors"), ("model", "model")]:
        assert "would overwrite" in convert(SPLIT, source, target)[1]
    assert files() == before and not Path("new").exists() and not Path("out.safetensors").exists()


def test_an_interrupt_leaves_no_part_of_the_output(convert, monkeypatch):
    save_shards("model", {"a.w": TENSORS["a.w"]}, {"odd": TENSORS["odd"]})
    mapped = streaming._mapped

    def interrupted(tensor, *arguments):
        if tensor.dtype == "U8":
            raise KeyboardInterrupt
        return mapped(tensor, *arguments)

    monkeypatch.setattr(streaming, "_mapped", interrupted)
    assert convert(SPLIT, "model", "new")[0] == 130 and not Path("new").exists()
