"""A chain that works on bits, as one between arrays of a single dtype: the unit of its Plan."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from layoutir.arith.sizes import Shape
from layoutir.ir.chain import Chain
from layoutir.ir.dtypes import DType
from layoutir.ir.grain import Grain
from layoutir.plan.inputs import strides_of_input


def unit_of(chain: Chain) -> DType:
    """The widest cells that move whole, or else bytes."""
    return DType(f"uint{max(Grain.of([chain]).bits, 8)}") if chain.works_on_bits else chain.dtype


class InUnits(NamedTuple):
    """`pieces` is `chain`, split by the `grain`. There is none if units move whole, unchanged."""

    chain: Chain
    pieces: Chain
    grain: Grain | None

    def strides(self, original: Chain, strides: Shape, out_strides: Shape) -> tuple[Shape, Shape]:
        """Those of the `original` chain's arrays, with one more for the units of a wider cell."""
        unit = self.chain.dtype.itemsize

        def within(dtype: DType) -> Shape:
            return (unit,) * (dtype.itemsize > unit)

        pairs = enumerate(original.tensors)
        own = ((*strides_of_input(original, strides, k), *within(x.dtype)) for k, x in pairs)
        return sum(own, ()), (*out_strides, *within(original.dtype))


def _from_units(tensor: Chain, unit: DType) -> Chain:
    dtype, count = tensor.dtype, tensor.dtype.itemsize // unit.itemsize
    cells = Chain(tensor.shape + (count,) * (count > 1), unit, tensor.name).bitcast(dtype)
    return cells[..., 0] if dtype.bits < 8 else cells


def _to_units(chain: Chain, unit: DType) -> Chain:
    if chain.dtype.bits < 8:
        chain = chain[..., None].pad([*[(0, 0)] * chain.ndim, (0, 8 // chain.dtype.bits - 1)])
    return chain.bitcast(unit)


@lru_cache(maxsize=64)
def in_units(chain: Chain) -> InUnits:
    if not chain.works_on_bits:
        return InUnits(chain, chain, None)
    unit = unit_of(chain)
    inputs = {tensor.name: _from_units(tensor, unit) for tensor in chain.tensors}
    whole = _to_units(chain.without_promises().with_inputs(inputs), unit)
    grain = replace(Grain.of([whole]), zeroes_undef=True)
    pieces = grain.split(whole)
    return (
        InUnits(whole, pieces, grain) if grain.added_axes(unit) else InUnits(pieces, pieces, None)
    )
