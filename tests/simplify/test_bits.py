"""Proofs and `minimize` on chains with bitcasts and XORs."""

import pickle
import random
import re

import pytest

import layoutir as lir
from layoutir import Chain
from tests.support import bit_chains
from tests.support.bit_chains import BitTokens, random_cells


def check_claim(seed):
    shape, dtype, calls = bit_chains.random_claim(random.Random(seed))
    tokens, chain = (
        BitTokens(shape, dtype).run(calls),
        bit_chains.extended(lir.Chain(shape, dtype), calls),
    )
    x = random_cells(shape, dtype)
    assert chain.reference(x).tobytes() == tokens.on(x).tobytes(), chain
    assert lir.parse(repr(chain)).chain() == chain == pickle.loads(pickle.dumps(chain))
    if tokens.broken and chain.dtype == dtype:
        with pytest.raises(lir.PromiseError):
            lir.prove_identity(chain)
        return "broken"
    verdict, wrong = lir.prove_identity(chain), bit_chains.differing_cells(tokens)
    assert verdict.status == ("proved" if wrong == [] else "refuted"), (chain, verdict)
    assert not wrong or verdict.counterexample.index in wrong, (chain, verdict)
    short = lir.minimize(chain)
    assert short.op_count <= chain.op_count or len(short.ops) < len(chain.ops)
    assert not (verdict and short.ops), (chain, short)
    if not tokens.promised and (tokens.x >= 0).all():
        assert short.reference(x).tobytes() == tokens.on(x).tobytes(), (chain, short)
    return verdict.status


def test_random_claims_agree_with_brute_force():
    assert {"proved", "refuted"} <= set(map(check_claim, range(24)))


WORDS = Chain(("n", 2), "uint8")


def test_a_counterexample_names_the_bits():
    verdict = lir.prove_identity(WORDS.bitcast("uint4").flip(-1).bitcast("uint8"))
    assert (verdict.counterexample.index, verdict.holds_if) == ((0, 0), "False")
    assert re.search(
        r"bits \d to \d of output cell \(0, 0\) hold bits \d to \d of input", str(verdict)
    )
    assert "input[0, 0] ^ 1 instead of" in str(lir.prove_identity(WORDS.xor(1)))


def test_pieces_that_happen_to_have_one_shape_are_not_one_tensor():
    assert "uint8 becomes uint4" in str(lir.prove_identity(WORDS.bitcast("uint4")))
    assert not lir.prove_equivalent(WORDS.bitcast("int8"), WORDS)
    with pytest.raises(lir.LayoutError, match="dtypes uint8 and uint4"):
        lir.prove_equivalent(WORDS.bitcast("uint4"), Chain(("n", 2, 2), "uint4"))


def test_a_bitcast_requires_its_last_axis():
    chain = Chain(("m", "n"), "uint4").bitcast("uint8").bitcast("uint4")
    assert lir.prove_identity(chain).holds_if == "n == 2"
    with pytest.raises(lir.LayoutError, match="last axis must have 8"):
        Chain((4, 6), "uint4").bitcast("int32")
    with pytest.raises(lir.LayoutError, match="not every byte is a bool"):
        WORDS.bitcast("bool")


def test_padding_within_a_word_is_promised_by_its_cells():
    pack = Chain((5,), "uint4").transform_layout(lambda i: [i // 8, i % 8], 3).bitcast("int32")
    verdict = lir.prove_identity(pack.inverse().then(pack))
    assert verdict and list(map(str, verdict.assumptions)) == [
        "the input, as uint4, is 3 where j >= 5"
    ]
    assert not lir.prove_identity(pack.inverse().without_promises().then(pack))


def test_a_record_splits_and_joins():
    record = Chain(("n", 18), "uint8")
    scale, codes = record.split([2], axis=1)
    scale, codes = scale.bitcast("float16"), codes.bitcast("int4")
    joined = lir.concat(
        [
            Chain(("n",), "float16", "s").bitcast("uint8"),
            Chain(("n", 16, 2), "int4", "q").bitcast("uint8"),
        ],
        1,
    )
    assert lir.prove_identity(joined.with_inputs({"s": scale, "q": codes}), allow_zero=True)
    parts = tuple(part.with_inputs({"x": joined}) for part in (scale, codes))
    assert lir.prove_identity(parts) and not lir.prove_identity((parts[0], parts[1].flip(1)))
    with pytest.raises(lir.LayoutError, match="dtypes float16 and int4"):
        lir.concat([scale, codes[:, 0, 0]])


def test_a_gather_of_words_is_one_of_their_cells():
    rows = lir.Indices(("k",), "rows")
    assert lir.prove_equivalent(WORDS[rows].bitcast("uint2"), WORDS.bitcast("uint2")[rows])
    assert not lir.prove_equivalent(
        WORDS[rows].bitcast("uint2"), WORDS.bitcast("uint2")[rows].flip(0)
    )


def test_minimize_moves_whole_words_where_it_can():
    turned = Chain((6, 4), "int32").bitcast("uint4").transpose(1, 0, 2).xor(8).bitcast("int32")
    assert sorted(op.name for op in lir.minimize(turned).ops) == ["transpose", "xor"]
    assert len(lir.minimize(WORDS.bitcast("uint4").bitcast("uint1").reshape("n", 2, 8)).ops) == 1


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint4", 16),
        ("int4", 8),
        ("int4", -9),
        ("uint1", 2),
        ("float4_e2m1fn", 7),
        ("uint2", lir.bits(4)),
    ],
)
def test_a_value_that_a_narrow_cell_cannot_hold_is_an_error(dtype, value):
    with pytest.raises(lir.LayoutError, match=dtype):
        Chain((1,), dtype).pad([(0, 1)], value)
