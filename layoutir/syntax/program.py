"""What a `.lir` file holds: named chains, and claims about them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from layoutir.arith.expr import Expr
from layoutir.errors import LayoutError
from layoutir.ir.chain import Chain
from layoutir.syntax.patterns import Pattern

# For each decorator: whether it names a second chain, and whether it claims that they agree.
CLAIM_KINDS = {
    "identity": (False, True),
    "not_identity": (False, False),
    "equals": (True, True),
    "differs": (True, False),
}


@dataclass(frozen=True)
class Claim:
    """`kind` is one of `CLAIM_KINDS`, about the chain `name` and perhaps the chain `other`."""

    kind: str
    name: str
    other: str | None
    when: Expr
    line: int
    allow_zero: bool | tuple[str, ...] = False

    @property
    def expects_proof(self) -> bool:
        return CLAIM_KINDS[self.kind][1]


@dataclass(frozen=True)
class Rule:
    """The function `name` makes the `targets` of a checkpoint from its `sources`."""

    name: str
    sources: tuple[Pattern, ...]
    targets: tuple[Pattern, ...]
    line: int


@dataclass(frozen=True)
class Program:
    path: str
    chains: dict[str, Any]
    """A Chain for each function, or a tuple of them."""
    claims: tuple[Claim, ...]
    parameters: dict[str, tuple[Chain, ...]] = field(default_factory=dict)
    """The tensors that a function takes, used or not."""
    rules: tuple[Rule, ...] = ()

    def __getitem__(self, name: str) -> Any:
        return self.chain(name)

    def tensors(self, name: str) -> tuple[Chain, ...]:
        return self.parameters.get(name) or (self.chain(name).start,)

    def chain(self, name: str | None = None) -> Any:
        """The chain or tuple of this name; with no name, the only one."""
        if name is None and len(self.chains) == 1:
            return next(iter(self.chains.values()))
        if name in self.chains:
            return self.chains[name]
        if not self.chains:
            raise LayoutError(f"{self.path} defines no chain; write a function on a Tensor")
        problem = "has several chains" if name is None else f"has no chain named {name!r}"
        raise LayoutError(f"{self.path} {problem}; name one of: {', '.join(self.chains)}")
