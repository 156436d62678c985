"""Pictures of large layouts and of fragments. Their numbers are counted again by brute force."""

import math
import re
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest

import layoutir as lir
from layoutir.diagrams.model import Kind
from tests.layouts.test_banks import table_of
from tests.support.banks import counted, usual

CASES = [
    ("crouton", (1, 10, 10, 40)),
    ("crouton-8h2w32c2w", (2, 7, 7, 3)),
    ("nChw16c", (3, 35, 5, 22)),
    ("OIhw4i16o4i", (70, 35, 3, 3)),
    ("marlin-int4", (32, 128)),
    ("nhwc", (2, 9, 8, 7)),
    ("T(8,128)(2,1)", (100, 300)),
    ("channels-packed", (3, 7, 9, 9)),
    ("swizzle-64B", (21, 64)),
    ("Sw<3,3,3> o (64,64):(64,1)", (64, 64)),
    (lambda r, c: [33 * r + c], (32, 32)),
    (lambda r, c: [r, (c + r) % 40], (100, 40)),
    (lambda r, c: [99 - r, c + 2], (100, 40)),
    (lambda i: [i // 7, i % 7 % 8], (1000,)),
    (lambda i, j: [(i * 37 + j) // 16, (i * 37 + j) % 16], (21, 37)),
    (lambda i, j: [j, i], (1, 700)),
]


def numbers(text):
    return [int(x.replace(",", "")) for x in re.findall(r"\d+(?:,\d{3})*", text)]


def fits_a_screen(diagram):
    root = ElementTree.fromstring(diagram.svg())
    return int(root.get("width")) <= 1000 and int(root.get("height")) <= 680


def index_at(panel, at, names):
    """As a reader finds it: from the ticks, and for other axes from the subtitle."""
    index = dict(re.findall(r"(\w+)=(\d+)", panel.subtitle))
    for axis, i in enumerate(at):
        index |= zip(panel.names[axis].split(","), panel.tick(axis, i).split(","), strict=True)
    return tuple(int(index.get(name, 0)) for name in names)


@pytest.mark.parametrize(("mapping", "shape"), CASES)
def test_enlarged_tiles_say_what_the_reference_does(mapping, shape):
    mapping = (
        lir.layouts.get(mapping, shape=shape) if isinstance(mapping, str) else lir.IndexMap(mapping)
    )
    diagram, table, names = (
        lir.draw(mapping, shape),
        table_of(mapping, shape),
        list(map(str, mapping.params)),
    )
    picture, stored = diagram.picture, math.prod(mapping.map_shape(shape))
    assert fits_a_screen(diagram) and picture.strips
    for logical, memory in picture.strips:
        (start,), places = numbers(memory.subtitle), {}
        for (i, j), cell in memory.cells.items():
            offset = places[cell.key] = start + int(memory.tick(0, i)) + int(memory.tick(1, j))
            assert (cell.kind is Kind.DATA) == (offset in table) and offset < stored
        for at, cell in logical.cells.items():
            index, offset = index_at(logical, at, names), places.pop(cell.key)
            assert (cell.kind is Kind.DATA) == np.less(index, shape).all()
            assert cell.kind is not Kind.DATA or table[index] == offset == start + int(cell.label)
        assert set(places) <= {""} and len(logical.cells) > 5
    notes = [note for note in picture.notes if " pad to " in note]
    assert [numbers(note)[-2:] for note in notes] == [[stored - table.size, stored]] * (
        stored > table.size
    )
    for note in notes:
        before, after = (math.prod(numbers(note)[k:-2:2]) for k in (0, 1))
        assert table.size * after == stored * before
    if overview := picture.overview:
        sides = {name: int(n) for n, name in re.findall(r"(\d+)(\w+)", overview.subtitle)}
        tile = np.array([sides.get(name, 1) for name in names])
        filled = Counter(map(tuple, (np.argwhere(table >= 0) // tile * tile).tolist()))
        assert numbers(overview.title) == [len(filled)]
        for at, cell in overview.cells.items():
            count = filled[index_at(overview, at, names)]
            assert numbers(cell.tip)[-2:] == [count, tile.prod()]
            assert (cell.kind is Kind.RAGGED) == (count < tile.prod())


def test_real_sizes_fit_and_name_their_axes():
    large = lir.draw("nChw16c", (64, 1003, 224, 224))
    assert "1003 channels pad to 1008" in large.svg() and "a ragged tile" in large.text()
    assert "40 channels pad to 64" in lir.draw("crouton", (1, 10, 10, 40)).text()
    assert ">c%8<" in lir.draw("nChw8c", (1, 3, 2, 2)).svg()
    assert all(map(fits_a_screen, [large, lir.draw("marlin-int4", (4096, 14336))]))


def test_a_tile_is_shown_whole_on_request():
    for subject, shape in [
        ("Sw<5,0,5> o (32,32):(32,1)", None),
        (lir.Chain((32, 32)).flip().flip(), None),
        ("COL32_2R_4R4", (640, 640)),
    ]:
        (panels,) = lir.draw(subject, shape, whole=True).picture.strips
        assert {len(panel.cells) for panel in panels} == {1024}
    with pytest.raises(lir.LayoutError, match="4096 cells"):
        lir.draw("ba", (100, 100), whole=True)


@pytest.mark.parametrize("name", lir.layouts.fragments()[::5])
def test_fragments_show_who_holds_each_cell(name):
    diagram, layout = lir.draw(name), lir.layouts.get(name)
    ((panel,),) = diagram.picture.strips
    assert fits_a_screen(diagram) and len(panel.cells) >= 32
    for index, cell in panel.cells.items():
        assert cell.label == "T{} v{}".format(*layout.map_indices(index))


def test_registers_replicas_and_shared_offsets():
    assert "lane 5 value 7 (register 3)" in lir.draw("mma.m16n8k16.f16.A").svg()
    text = lir.draw(lir.layouts.linear(register=[[1]], lane=[[0], [2]])).text()
    assert re.search(r"T0\|1 r0 T0\|1 r1 T2\|3 r0 T2\|3 r1", text) and "held 2 times" in text
    assert re.findall(r"│ \d +(\d) +(\d)", lir.draw("(2,2):(0,3)").text()) == [("0", "3")] * 2


def caption(*arguments, **options):
    return next(x for x in lir.draw(*arguments, **options).picture.notes if x.startswith("Numbers"))


def ways_in(text):
    return 1 if "no bank conflict" in text else int(re.search(r"(\d+)-way", text)[1])


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
@pytest.mark.parametrize(
    "mapping", ["ab", "COL32", "lambda r, c: [80 * r + c]", "Sw<2,4,3> o (32,64):(64,1)"]
)
def test_overlays_agree_with_a_count(mapping, dtype):
    shape, size = (32, 64), np.dtype(dtype).itemsize
    table = table_of(mapping, shape)
    for access in (None, "row", "ldmatrix"):
        said = caption(mapping, shape, dtype=dtype, overlay="banks", access=access)
        assert ways_in(said) == counted(table, size, *usual(access or "column", shape, size))
    for overlay, width in (("cache_lines", 64), ("lanes", 32)):
        said = caption(mapping, shape, dtype=dtype, overlay=overlay)
        assert numbers(said) == [width, 32, len(set(table[:, 0] * size // width))]


def test_overlays_count_the_right_cells():
    square = lir.Chain((32, 32))
    assert ways_in(caption("swizzle-128B", (32, 32), dtype="float32", overlay="banks")) == 4
    assert ways_in(caption("swizzle-128B", (32, 128), overlay="banks")) == 4
    assert ways_in(caption("Sw<3,3,3> o (8,64):(64,1)", dtype="float16", access="ldmatrix")) == 1
    for chain in (square[:, 1:], square[lir.Indices(32)], square[:, :-1].pad([(1, 0), (1, 0)])):
        assert ways_in(caption(chain, overlay="banks")) == 32
    assert "16 lines" in caption("FRACTAL_NZ", (32, 32), overlay="cache_lines")
    assert "cells down" not in lir.draw(lir.Chain((0, 4)).flip(), overlay="banks").text()
