"""Proofs and `minimize` on chains with bitcasts and XORs."""

import pickle
import random

import pytest

import layoutir as lir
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
    if tokens.broken:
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
    assert {"proved", "refuted"} <= set(map(check_claim, range(40)))
