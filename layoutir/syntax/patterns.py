"""Patterns for the names of tensors, in which `{word}` and `*` each stand for any text."""

from __future__ import annotations

import re
from collections.abc import Mapping

from layoutir.errors import LayoutError

_MOST_WILDCARDS = 4


class Pattern(str):
    """The stars of one pattern stand for the same texts as those of another, in order.

    >>> Pattern("{block}.w.*").filled(Pattern("h.{block}.*").match("h.3.mlp.up"))
    '3.w.mlp.up'
    """

    def __init__(self, text: str) -> None:
        parts = re.split(r"(\{\w+\}|\*)", text)
        self._fixed = parts[::2]
        self.wildcards = [
            f"*{parts[:k].count('*')}" if parts[k] == "*" else parts[k]
            for k in range(1, len(parts), 2)
        ]
        if not text or re.search("[{}]", "".join(self._fixed)):
            raise LayoutError(f"write a name such as 'layers.{{i}}.weight', not {text!r}")
        if len(set(self.wildcards)) < len(self.wildcards) or self.wildcards[_MOST_WILDCARDS:]:
            raise LayoutError(f"a name has at most {_MOST_WILDCARDS} wildcards, each of them once")
        self._regex = re.compile("(.*?)".join(map(re.escape, self._fixed)), re.DOTALL)

    def match(self, name: str) -> dict[str, str] | None:
        found = self._regex.fullmatch(name)
        return None if found is None else dict(zip(self.wildcards, found.groups(), strict=True))

    def filled(self, texts: Mapping[str, str]) -> str:
        ends = (*map(texts.__getitem__, self.wildcards), "")
        return "".join(start + end for start, end in zip(self._fixed, ends, strict=True))
