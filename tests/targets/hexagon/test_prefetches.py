"""qemu ignores `l2fetch`, so here it is a load, which faults where a device's prefetch would."""

import numpy as np
import pytest

import layoutir as lir
from layoutir.targets.offload import Buffer
from layoutir.tir.emit import hvx_builder
from tests.support import kernels

pytestmark = kernels.needs("qemu-hexagon", "ld.lld")

# A field of 0 loads from an address that faults.
AS_A_LOAD = """%fields = bitcast i64 %block to <4 x i16>
  %used = shufflevector <4 x i16> %fields, <4 x i16> %fields, <4 x i32> <i32 0, i32 1, i32 2, i32 2>
  %zeros = icmp eq <4 x i16> %used, zeroinitializer
  %mask = bitcast <4 x i1> %zeros to i4
  %is_sound = icmp eq i4 %mask, 0
  %place = select i1 %is_sound, ptr %at, ptr inttoptr (i32 1 to ptr)
  load volatile i8, ptr %place"""
PAD = lir.Chain((300, 200), "uint8").pad([(0, 0), (5, 5)], 0).flip(0)
CASES = [
    (PAD, {}),
    (lir.Chain((300, 200), "uint8").pad([(9, 9), (5, 5)], 0).flip(), {}),
    (lir.Chain((2, 28, 28, 64), "uint8").transpose([0, 3, 1, 2]), {}),
    (lir.Chain((200, 900), "int16")[3:190, 100:], {}),
    (lir.Chain(("n", "m"), "uint8").pad([(1, 0), (5, 0)]).flip(0), {"n": 40, "m": 700}),
]


def run_with_loads(chain, sizes, monkeypatch, stand_in=AS_A_LOAD):
    usual, call = (
        hvx_builder._helpers(False),
        "call void @llvm.hexagon.Y5.l2fetch(ptr %at, i64 %block)",
    )
    assert call in usual
    monkeypatch.setattr(hvx_builder, "_helpers", lambda _: usual.replace(call, stand_in))
    fixed, code = chain.specialize(sizes), lir.compile(chain, "hexagon")._usual
    x = np.arange(np.prod(fixed.input_shape)).astype(chain.dtype).reshape(fixed.input_shape)
    expected = fixed.reference(x)
    assert "hvx_l2fetch" in code.tir().script(show_meta=False)
    for at_start in (True, False):
        buffers = [Buffer.holding(x), Buffer.holding(0 * expected)]
        found = code.run(
            buffers, [sizes[str(n)] for n in code.arrangement.parameters], (), at_start
        )
        assert found.data.tobytes() == expected.tobytes()


@pytest.mark.parametrize(("chain", "sizes"), CASES)
def test_prefetches_start_inside_and_have_no_zero(chain, sizes, monkeypatch):
    run_with_loads(chain, sizes, monkeypatch)


def test_a_zero_would_be_noticed(monkeypatch):
    with pytest.raises(lir.LayoutError, match="stopped"):
        run_with_loads(PAD, {}, monkeypatch, AS_A_LOAD.replace("i32 2, i32 2", "i32 2, i32 3"))
