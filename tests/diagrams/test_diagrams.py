"""Diagrams, read back from their text and their SVG, against the reference."""

import pickle
import random
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import layoutir as lir
from layoutir.cli.main import main
from layoutir.diagrams.svg import escaped
from layoutir.plan import make_plan
from layoutir.simplify import graphs
from tests.support import generate, oracle
from tests.support.devices import LAYOUTS

E = lir.IndexMap(lambda i: [i // 7, (i % 7) % 8])
SVG = "{http://www.w3.org/2000/svg}"
FIRST = 1000


def boxes_of(text):
    """The rows of words in each box."""
    boxes = re.findall(r"┌.*\n((?:│.*\n)*)└", text)
    return [[line.strip("│").split() for line in box.splitlines()] for box in boxes]


def cells_of(svg):
    """(kind, label, tip) of each cell but those of the legend."""
    groups = (
        g for g in ElementTree.fromstring(svg).iter(f"{SVG}g") if "cell" in g.get("class", "")
    )
    return [(g.get("class")[5:], g[2].text, g[0].text) for g in groups if g[0].text]


def test_the_every_eighth_map():
    text = lir.draw(E, (16,)).text()
    logical, physical, memory = boxes_of(text)
    assert text.startswith("lambda i: [i // 7, (i % 7) % 8]") and len(logical[0]) == 16
    assert [" ".join(row) for row in physical] == [
        "00 01 02 03 04 05 06 xx",
        "07 08 09 10 11 12 13 xx",
        "14 15 xx xx xx xx xx xx",
    ]
    assert memory == [[word for row in physical for word in row]]
    assert boxes_of(lir.draw(E, (16,), label="physical").text())[0][0][6:9] == ["06", "08", "09"]
    assert lir.draw(E, (16,)).text(ascii=True).isascii()


def numbered(chain):
    shape = chain.input_shape
    return FIRST + np.arange(np.prod(shape), dtype=chain.dtype).reshape(shape)


def number_of(label, shape):
    index = [] if label == "()" else [int(i) for i in label.split(",")]
    return FIRST + int(np.ravel_multi_index(index, shape)) if shape else FIRST


@pytest.mark.parametrize("seed", range(40))
def test_every_cell_of_every_stage_agrees_with_the_reference(seed):
    rng = random.Random(seed)
    shape = [
        rng.choice([0, 1, 1, 2, 3, 3, 5, 40][: 7 + seed % 2]) for _ in range(rng.randint(1, 3))
    ]
    calls = generate.random_calls(rng, shape, rng.randint(2, 3), 100 if seed % 2 == 0 else 1 << 18)[
        0
    ]
    chain = oracle.build(shape, calls, "int32").flip()
    diagram, x = lir.draw(chain), numbered(chain)
    stages = [
        lir.Chain(shape, "int32").extended(chain.ops[:k]).reference(x)
        for k in range(len(chain.ops) + 1)
    ]
    checked = 0
    for kind, label, tip in cells_of(diagram.svg()):
        places = re.findall(r"(input|stage \d+|output) \[(.*?)\]", tip)
        for name, index in places:
            stage = stages[
                {"input": 0, "output": -1}.get(name) if " " not in name else int(name[6:])
            ]
            held = stage[tuple(map(int, filter(None, index.split(","))))]
            checked += 1
            assert kind == "undefined" or held == (
                int(label) if kind == "padding" else number_of(label, shape)
            )
    assert checked >= sum(stage.size > 0 for stage in stages)
    for rows, stage in zip(boxes_of(diagram.text()), stages, strict=True):
        words = [word for row in rows if not row[0].startswith("[") for word in row]
        if len(words) == stage.size and not {"..", ":"} & set(words):
            found = [number_of(w, shape) if w[0] in "(0123456789" else None for w in words]
            assert found == [n if n >= FIRST else None for n in stage.ravel().tolist()]


@pytest.mark.parametrize("name", LAYOUTS)
def test_large_layouts_are_small_pictures_with_their_ragged_edge(name):
    rank = lir.layouts.get(name).input_ndim
    shape = (10**7 + 1, int(name[8:-1])) if "swizzle" in name else (33, 1001, 1003, 1005)[-rank:]
    shape = (7, 7) if "Morton" in name else shape
    mapping, svg = lir.layouts.get(name, shape=shape), lir.draw(name, shape).svg()
    tips = [re.findall(r"\[(.*?)\]", tip) for kind, _, tip in cells_of(svg) if kind == "data"]
    pairs = {tuple(tuple(map(int, index.split(","))) for index in tip) for tip in tips}
    assert all(mapping.map_indices(logical) == physical for logical, physical in pairs)
    assert tuple(n - 1 for n in shape) in dict(pairs) and len(svg.encode()) < 300_000
    assert escaped(mapping.origin) in svg and mapping.padding in repr(
        pickle.loads(pickle.dumps(mapping))
    )


def test_the_largest_whole_pictures_stay_small():
    for shape in [(20, 20), (400,), (3, 3, 3, 3, 3), (2,) * 8, (2,) * 31]:
        assert len(lir.draw(lambda *i: i[::-1], shape).svg().encode()) < 300_000


def test_spans_paths_and_symbolic_sizes():
    there = lir.Chain(("n",)).pad([(1, 0)]).flip(0)
    assert "ops 2 and 3 cancel" in lir.draw(there.flip(0).pad([(0, 1)])).text()
    assert "drawn at n = 9" in lir.draw(there, sizes={"n": 9}).text()
    assert "7*i + j >= I" in lir.draw(E).text()
    verdict = lir.prove_identity(lir.Chain((4,)).roll(1, 0).flip(0))
    (cell,), text = verdict.counterexample.index, lir.draw(verdict).text()
    assert re.findall(r"<(\d+)>", text) == [f"{(2 - cell) % 4:02}"] * 3
    invalid = lir.prove_identity(lir.Chain(("n",)).reshape(["n // 2", 2]).reshape(["n"]))
    others = [lir.Chain((5,))[lir.Indices(3)], lir.Chain(()), lir.Chain((0, 2)).transpose(), there]
    for subject in (
        E,
        verdict,
        invalid,
        lir.prove_equivalent(there, there),
        make_plan(there),
        *others,
    ):
        assert ElementTree.fromstring(subject._repr_html_())[0].tag == f"{SVG}svg"


def test_a_plan_shows_what_it_moves():
    chain = lir.Chain((2, 5), "int32").pad([(1, 0), (0, 2)], 7).roll(1, 1)
    (rows,) = boxes_of(lir.draw(make_plan(chain)).text())
    found = [[7 if word == "xx" else FIRST + int(word) for word in row] for row in rows]
    assert found == chain.reference(numbered(chain)).tolist()
    assert lir.draw(lir.compile(chain)).text().startswith("A Plan")


def test_overlays():
    plain, swizzled = (
        lir.draw(mapping, (32, 32), overlay="banks").text()
        for mapping in (lambda r, c: [r, c], lir.layouts.swizzle(5, 0, 5, columns=32))
    )
    assert "32-way" in plain and "no bank conflict" in swizzled
    lanes = lir.draw(E, (16,), overlay="lanes", overlay_bytes=16).text()
    assert boxes_of(lanes)[0][0][3:9] == ["03", "00", "01", "02", "00", "01"]
    lines = lir.draw(E, (16,), overlay="cache_lines").text()
    assert boxes_of(lines)[0][0][13:] == ["00", "01", "01"]


def test_names_stay_text():
    name = "<b onclick='x'>&\"]]></text>\x00"
    x = graphs.Node(name, graphs.Opaque(), (), (2, 3), "float32", name)
    y = x.moved(x.chain.transpose(), name, name)
    z = y.moved(y.chain.transpose(), name, name)
    report = graphs.simplify_graph(graphs.Graph([x, y, z], {"z": z}))[1]
    for subject in (report, lir.layouts.Layout(E, name, name, name)):
        diagram = lir.draw(subject)
        root = ElementTree.fromstring(diagram.svg())
        assert name[:-1] in "".join(root.itertext()) and "<b " not in diagram.html()


def test_files_and_the_command(tmp_path, capsys):
    for suffix in ("svg", "png", "html", "txt"):
        path = tmp_path / f"a.{suffix}"
        assert main(["show", "--map", "nChw8c", "--shape", "1,3,2,2", "-o", str(path)]) == 0
    assert len(Image.open(tmp_path / "a.png").getcolors(1 << 20)) > 8
    assert "http" not in (tmp_path / "a.html").read_text().replace(SVG[1:-1], "")
    (tmp_path / "f.lir").write_text('def f(x: Tensor["n"]):\n    return flip(x)')
    assert main(["show", str(tmp_path / "f.lir"), "--size", "n=3", "--ascii"]) == 0
    assert "| 02 01 00 " in capsys.readouterr().out
    for call, text in [
        (lambda: lir.draw(E, (4,)).save(tmp_path / "a.jpg"), ".svg"),
        (lambda: lir.draw(E, (4,), overlay="bank"), "banks"),
        (lambda: lir.draw(E, (4,), label="index"), "physical"),
        (lambda: lir.draw(E, (4, 4)), "1"),
        (lambda: lir.draw(3), "draw takes"),
        (lambda: lir.draw(lir.Chain((4,)), pad_value=1), "go with a map"),
        (lambda: lir.draw(lir.Chain((4,)), dtype="int8"), "go with a map"),
        (lambda: lir.draw(E, (4,), overlay="lanes", access="row"), "banks"),
        (lambda: lir.draw("mma.m16n8k16.A", overlay="banks"), "threads"),
        (lambda: lir.explore("lambda i: [i // t, i % t]", ["n"], n=14, t=0), "t = 0"),
        (lambda: lir.explore("lambda i: [i // t, i % t]", ["n"], n=-3), "-3"),
    ]:
        with pytest.raises(lir.LayoutError, match=text):
            call()


def test_the_explorer_follows_its_sliders():
    controls, picture = lir.explore("lambda i: [i // t, i % t]", ["n"], n=14, t=4).children
    assert "(4, 4)" in picture.value
    next(x for x in controls.children if x.description == "t").value = 5
    assert "(3, 5)" in picture.value
    _, picture = lir.explore("lambda r, c: [r, c ^ (r % t)]", ["n", "m"], n=4, m=8, t=4).children
    assert "logical [3, 1] → physical [3, 2]" in picture.value


def test_the_cells_within_a_word_are_drawn():
    pack = lir.Chain((1, 8), "uint4").transform_layout("awq-gemm-int4").bitcast("int32")
    assert boxes_of(lir.draw(pack).text())[-1][-1] == [f"0,{n}" for n in (0, 2, 4, 6, 1, 3, 5, 7)]
    swapped = lir.Chain((1,), "uint8").bitcast("uint4").flip(1).xor(8).bitcast("uint8")
    assert boxes_of(lir.draw(lir.prove_identity(swapped)).text())[-1] == [["<0,1>", "0,0"]]
    ragged = lir.Chain((3,), "uint4").pad([(0, 3)], 1).reshape(3, 2).bitcast("uint8")
    assert boxes_of(lir.draw(make_plan(ragged)).text()) == [[["00", "02", "xx"]]]
