"""`Layout`: an index map that knows where it comes from, and what its padding must hold."""

from __future__ import annotations

from typing import Any, NamedTuple

from layoutir.aliases import MapLike
from layoutir.ir.maps.index_map import IndexMap

ZEROS = "must hold zeros"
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


class Layout(IndexMap):
    """A `mapping` with a `name`, the `origin` of its definition, and what its `padding` holds.

    A format for quantised weights also says how it stores its `codes`.

    >>> import layoutir as lir
    >>> lir.layouts.get("nChw16c").name
    'nChw16c'
    """

    __slots__ = ("codes", "name", "origin", "padding")

    def __init__(
        self, mapping: MapLike, name: str, origin: str, padding: str, codes: Codes | None = None
    ) -> None:
        super().__init__(mapping)
        self.name, self.origin, self.padding, self.codes = name, origin, padding, codes

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (
            IndexMap(self),
            self.name,
            self.origin,
            self.padding,
            *[self.codes] * bool(self.codes),
        )

    @property
    def facts(self) -> list[str]:
        codes = [f"It holds {self.codes}."] if self.codes else []
        return [f"Source: {self.origin}", f"Padding {self.padding}.", *codes]

    def __repr__(self) -> str:
        return "\n".join([f"IndexMap({self})", *(f"# {fact}" for fact in self.facts)])
