"""Named layouts against figures worked out from the vendors' own descriptions."""

import math

import numpy as np
import pytest

import layoutir as lir
from layoutir.layouts import notations, xla
from tests.support.devices import LAYOUTS, layout_chains
from tests.support.oracle import enumerate_map, value_of

# name, logical shape, physical shape, pad cells, a logical index, its flat physical offset
FACTS = [
    ("nChw8c", (2, 17, 5, 4), (2, 3, 5, 4, 8), 280, (1, 7, 1, 1), 527),
    ("nChw16c", (1, 17, 2, 3), (1, 2, 2, 3, 16), 90, (0, 12, 0, 0), 12),
    ("OIhw16i16o", (17, 18, 1, 2), (2, 2, 1, 2, 16, 16), 1436, (12, 2, 0, 1), 300),
    ("OIhw4i16o4i", (17, 18, 1, 2), (2, 2, 1, 2, 4, 16, 4), 1436, (12, 2, 0, 1), 306),
    ("OIhw8i16o2i", (17, 18, 1, 2), (2, 2, 1, 2, 8, 16, 2), 1436, (12, 2, 0, 1), 312),
    ("OIhw16i16o4i", (17, 66, 1, 1), (2, 2, 1, 1, 16, 16, 4), 2974, (12, 9, 0, 0), 177),
    ("NK16n4k", (17, 6), (2, 2, 16, 4), 154, (12, 0), 48),
    ("CHW4", (1, 3, 2, 3), (1, 1, 2, 3, 4), 6, (0, 2, 0, 0), 2),
    ("CHW32", (1, 48, 2, 3), (1, 2, 2, 3, 32), 96, (0, 34, 0, 1), 226),
    ("HWC8", (1, 3, 2, 3), (1, 2, 3, 1, 8), 30, (0, 2, 0, 0), 2),
    ("crouton-8h8w32c", (1, 9, 9, 33), (1, 2, 2, 2, 8, 8, 32), 13711, (0, 6, 3, 28), 1660),
    ("crouton-8h2w32c2w", (1, 9, 5, 33), (1, 2, 2, 2, 8, 2, 32, 2), 6707, (0, 6, 2, 4), 840),
    ("crouton-4h2w32c2w", (1, 5, 5, 33), (1, 2, 2, 2, 4, 2, 32, 2), 3271, (0, 3, 2, 28), 504),
    ("Crouton4x1", (1, 9, 9, 3), (1, 2, 2, 1, 8, 2, 32, 4), 7949, (0, 6, 3, 2), 1547),
    ("Crouton2x2", (1, 9, 9, 3), (1, 2, 2, 1, 4, 4, 32, 2, 2), 7949, (0, 6, 3, 2), 1673),
    ("iohw-16i32o2i", (1, 2, 33, 33), (2, 2, 1, 2, 16, 32, 2), 6014, (0, 1, 14, 4), 1480),
    ("T(8,128)", (9, 130), (2, 2, 8, 128), 2926, (6, 55), 823),
    ("T(8,128)(2,1)", (9, 130), (2, 2, 4, 128, 2), 2926, (6, 55), 878),
    ("NC1HWC0", (1, 17, 2, 3), (1, 2, 2, 3, 16), 90, (0, 12, 0, 0), 12),
    ("FRACTAL_NZ", (17, 33), (3, 2, 16, 16), 975, (12, 4), 196),
    ("width-packed", (2, 3, 2, 5), (6, 2, 2, 4), 36, (1, 1, 0, 2), 66),
    ("height-packed", (2, 3, 5, 2), (6, 2, 2, 4), 36, (1, 1, 1, 0), 65),
    ("channels-packed", (2, 5, 2, 3), (4, 2, 3, 4), 36, (1, 2, 0, 0), 50),
    ("swizzle-32B", (8, 32), (8, 2, 16), 0, (5, 22), 166),
    ("swizzle-64B", (8, 64), (8, 4, 16), 0, (5, 45), 333),
    ("swizzle-128B", (8, 128), (8, 8, 16), 0, (5, 91), 651),
    ("Morton-8x8", (8, 8), (2, 2, 2, 2, 2, 2), 0, (5, 5), 51),
    ("COL32", (2, 33), (2, 2, 32), 62, (1, 14), 46),
    ("COL32_2R_4R4", (33, 33), (2, 2, 4, 4, 2, 32), 3007, (23, 18), 946),
    ("block-scale-128x4", (130, 5), (2, 2, 32, 4, 4), 1398, (92, 4), 968),
]


def test_every_layout_has_facts():
    assert [row[0] for row in FACTS] == LAYOUTS


@pytest.mark.parametrize(("name", "shape", "physical", "pads", "index", "offset"), FACTS)
def test_shape_padding_and_inverse(name, shape, physical, pads, index, offset):
    mapping = lir.layouts.get(name, shape=shape)
    assert mapping.map_shape(shape) == physical
    assert np.ravel_multi_index(mapping.map_indices(index), physical) == offset
    mask, inverse = mapping.padding_mask(shape), mapping.inverse(shape)
    assert mask.sum() == pads == math.prod(physical) - math.prod(shape)
    for logical, place in enumerate_map(str(mapping), shape)[1].items():
        assert not mask[place]
        assert inverse.map_indices(place) == logical


@pytest.mark.parametrize("name", LAYOUTS)
def test_round_trip_is_proved_on_2_to_the_40_cells(name):
    rank = lir.layouts.get(name).input_ndim
    shape = (2 ** (40 // rank) + 3,) * rank
    pack = lir.Chain(shape).transform_layout(lir.layouts.get(name, shape=shape), 0)
    assert lir.prove_identity(pack.then(pack.inverse())).assumptions == ()
    assert lir.prove_identity(pack.inverse().then(pack))


@pytest.mark.parametrize("name", LAYOUTS)
def test_round_trip_is_proved_at_every_size(name):
    shape = ("N", "C", "H", "W")[: lir.layouts.get(name).input_ndim]
    pack = lir.Chain(shape).transform_layout(lir.layouts.get(name, shape=shape), 0)
    assert lir.prove_identity(pack.then(pack.inverse()))
    sizes = dict(zip(shape, (3, 37, 5, 9), strict=False))
    fixed = enumerate_map(str(lir.layouts.get(name, shape=shape)), tuple(sizes.values()), sizes)[0]
    assert tuple(value_of(str(extent), sizes) for extent in pack.output_shape) == fixed


def test_blocks_follow_the_dtype_and_channels_the_shape():
    assert lir.layouts.get("NC1HWC0", "int8").map_shape((1, 33, 2, 2)) == (1, 2, 2, 2, 32)
    assert lir.layouts.get("FRACTAL_NZ", "float32").map_shape((17, 9)) == (2, 2, 16, 8)
    assert lir.layouts.get("width-packed", shape=(2, 5, 1, 1)).map_indices((1, 0, 0, 0))[0] == 5
    assert lir.layouts.get("width-packed").map_indices((1, 0, 0, 0), {"C": 7})[0] == 7


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("oneDNN OIhw4i16o4i (int8 VNNI)", "OIhw4i16o4i"),
        ("XLA T(8,128)(2,1) (TPU bf16)", "T(8,128)(2,1)"),
        ("Hexagon crouton 8h8w32c", "crouton-8h8w32c"),
        ("TMA 128B swizzle", "swizzle-128B"),
        ("col32", "COL32"),
    ],
)
def test_other_spellings(spelling, name):
    assert lir.layouts.get(spelling) == lir.layouts.get(name)


def test_a_wrong_name_suggests_the_nearest():
    with pytest.raises(lir.LayoutError, match="did you mean 'nChw16c'"):
        lir.layouts.get("nchw16")


@pytest.mark.parametrize(
    ("spelling", "shape", "expected"),
    [
        ("nhwc", (2, 3, 4, 5), lambda x: x.transpose(0, 2, 3, 1)),
        ("hwigo", (2, 3, 4, 5, 6), lambda x: x.transpose(3, 4, 2, 0, 1)),
        ("aBc4b", (2, 8, 3), lambda x: x.reshape(2, 2, 4, 3).transpose(0, 1, 3, 2)),
        ("NCHW4c", (1, 8, 2, 3), lambda x: x.reshape(1, 2, 4, 2, 3).transpose(0, 1, 3, 4, 2)),
        ("IO2i3o2i", (6, 8), lambda x: x.reshape(2, 3, 2, 2, 2).transpose(2, 0, 3, 1, 4)),
        ("T(2,4)", (3, 4, 8), lambda x: x.reshape(3, 2, 2, 2, 4).transpose(0, 1, 3, 2, 4)),
        ("T(4,2)(2,1)", (4, 4), lambda x: x.reshape(1, 2, 2, 2, 2).transpose(0, 3, 1, 4, 2)),
        ("f32[4,6]{0,1:T(3,2)}", (4, 6), lambda x: x.T.reshape(2, 3, 2, 2).transpose(0, 2, 1, 3)),
    ],
)
def test_notations(spelling, shape, expected):
    x = np.arange(math.prod(shape), dtype="float32").reshape(shape)
    chain = lir.Chain(shape).transform_layout(lir.layouts.get(spelling, shape=shape))
    assert chain.reference(x).tolist() == expected(x).tolist()


@pytest.mark.parametrize("name", ["nChw16c", "OIhw4i16o4i", "OIhw8i16o2i", "T(8,128)(2,1)"])
def test_the_notations_agree_with_the_catalog(name):
    spelt = xla.from_xla(name, None) or notations.from_tag(name)[1]
    chains = (
        lir.Chain(spelt.symbolic_shape()).transform_layout(m, 0)
        for m in (spelt, lir.layouts.get(name))
    )
    assert lir.prove_equivalent(*chains)


@pytest.mark.parametrize(
    "typo", ["nchw16c", "nChw16x", "nChw0c", "nCChw8c", "T(8,0)", "croutn", ""]
)
def test_what_is_no_layout_is_refused(typo):
    with pytest.raises(lir.LayoutError, match="no layout is named"):
        lir.layouts.get(typo)


@pytest.mark.parametrize(("bits", "base", "shift"), [(3, 4, 3), (2, 0, 3), (1, 2, -2), (0, 1, 1)])
def test_swizzles_follow_cute(bits, base, shift):
    offsets, mask = np.arange(1024), (1 << bits) - 1 << base + max(shift, 0)
    moved = offsets ^ ((offsets & mask) >> shift if shift > 0 else (offsets & mask) << -shift)
    for shape, columns in (((1024,), None), ((8, 128), 128), ((256, 4), 4)):
        chain = lir.Chain(shape, "int64").transform_layout(
            lir.layouts.swizzle(bits, base, shift, columns)
        )
        assert (chain.reference(offsets.reshape(shape)).ravel()[moved] == offsets).all()


@pytest.mark.parametrize(
    ("src", "dst", "ops"),
    [
        ("nChw16c", "NCHW16c", 0),
        ("nChw8c", "nChw16c", 1),
        ("nChw16c", "nChw8c", 1),
        ("nChw16c", "nhwc", 1),
        ("crouton", "CHW32", 2),
    ],
)
def test_conversions(src, dst, ops):
    x = np.arange(1, 2 * 20 * 3 * 9 + 1, dtype="float32").reshape(2, 20, 3, 9)
    order = (0, 3, 1, 2) if src == "crouton" else (0, 1, 2, 3)
    chain, packed = lir.layouts.convert(src, dst, x.shape), lir.relayout(x, lir.layouts.get(src), 0)
    packed[packed == 0] = 0 if chain.assumptions else -1
    assert (
        chain.reference(packed) == lir.relayout(x.transpose(order), lir.layouts.get(dst), 0)
    ).all()
    assert len(chain.ops) <= ops + (src == "crouton")


@pytest.mark.parametrize("target", ["cpu", "cuda", "hexagon"])
@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.thinned(4)
def test_each_plan_is_verified_on_each_target(name, target):
    chain = layout_chains(name, "float32")[0][0]
    assert lir.compile(chain, target, verify=True).plan.boxes
