"""`Layout`: an index map that knows where it comes from, and what its padding must hold."""

from __future__ import annotations

from typing import Any, NamedTuple

from layoutir.aliases import MapLike
from layoutir.ir.maps.index_map import IndexMap

ZEROS, OPEN = "must hold zeros", "is not specified"
LESS_ONE = "zero points less 1"


class Codes(NamedTuple):
    """A format's codes have so many `bits`, and fill words of a dtype along its last axis.

    Each is stored XORed with `xor`. Those of 3 bits are placed bit by bit, along a third axis.
    """

    bits: int
    word: str
    xor: int = 0
    meaning: str = "integers"

    def __str__(self) -> str:
        xor = f", each XORed with {self.xor}" if self.xor else ""
        return f"{self.bits}-bit {self.meaning} in {self.word} words{xor}"


class Holders(NamedTuple):
    """The `names` of a map's outputs, of which the first so many count `threads`.

    Each cell is held in so many `copies`. `of_copy` then takes a cell's index and a copy's number.
    """

    names: tuple[str, ...]
    threads: int
    copies: int = 1
    of_copy: IndexMap | None = None


class Layout(IndexMap):
    """A `mapping` with a `name`, the `origin` of its definition, and what its `padding` holds.

    A format for quantised weights also says how it stores its `codes`. Some notations state the
    logical `shape` and the `dtype`, and some the `holders`: which threads hold each cell.

    >>> import layoutir as lir
    >>> lir.layouts.get("nChw16c").name
    'nChw16c'
    """

    __slots__ = ("codes", "dtype", "holders", "name", "origin", "padding", "shape")

    def __init__(
        self,
        mapping: MapLike,
        name: str,
        origin: str,
        padding: str = OPEN,
        codes: Codes | None = None,
        shape: tuple[int, ...] | None = None,
        dtype: str | None = None,
        holders: Holders | None = None,
    ) -> None:
        super().__init__(mapping)
        self.name, self.origin, self.padding, self.codes = name, origin, padding, codes
        self.shape, self.dtype, self.holders = shape, dtype, holders

    def _details(self) -> tuple[Any, ...]:
        return (
            self.name,
            self.origin,
            self.padding,
            self.codes,
            self.shape,
            self.dtype,
            self.holders,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (IndexMap(self), *self._details())

    def with_map(self, mapping: MapLike) -> Layout:
        """The same facts about another `mapping`.

        >>> import layoutir as lir
        >>> lir.layouts.get("COL32").with_map(lambda r, c: [c, r]).name
        'COL32'
        """
        return Layout(mapping, *self._details())

    @property
    def facts(self) -> list[str]:
        codes = [f"It holds {self.codes}."] if self.codes else []
        padding = [f"Padding {self.padding}."] * (self.shape is None or self.padding != OPEN)
        return [f"Source: {self.origin}", *padding, *codes]

    def __repr__(self) -> str:
        return "\n".join([f"IndexMap({IndexMap(self)})", *(f"# {fact}" for fact in self.facts)])
