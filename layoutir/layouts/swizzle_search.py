"""The search for an order of shared memory's words in which given requests have no bank conflict.

Words only change places within aligned groups, by a key that is worked out from the group's
number. So no padding is needed, and whole groups that are written in order never conflict.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

_ROUNDS, _SAMPLE = 12, 96


class Term(NamedTuple):
    """A part of the key: `word // period % keys * step`. With `keys` of 0 there is no `%`."""

    period: int
    keys: int
    step: int

    def of(self, word: Any) -> Any:
        return (word // self.period % self.keys if self.keys else word // self.period) * self.step


@dataclass(frozen=True)
class WordOrder:
    """Within a `group`, words are XORed with the terms, or if it `turns`, moved by their sum."""

    group: int
    terms: tuple[Term, ...] = ()
    turns: bool = False

    def place(self, word: Any) -> Any:
        if self.turns:
            return (
                word // self.group * self.group
                + sum((x.of(word) for x in self.terms), word) % self.group
            )
        placed = word
        for term in self.terms:
            placed = placed ^ term.of(word)
        return placed


class Search:
    """A request is a row of the words that are served at once, or -1, one for each bank.

    Runs of `kept` words stay together. Each of the `periods` is a multiple of the `group`.
    """

    def __init__(
        self, requests: np.ndarray, periods: Iterable[int], group: int, kept: int = 1
    ) -> None:
        self._banks, self._words = requests.shape[1], np.unique(np.sort(requests, 1), axis=0)
        self._active = (self._words >= 0) & (np.diff(self._words, axis=1, prepend=-1) != 0)
        self._periods = [x for x in dict.fromkeys(periods) if x <= self._words.max()]
        self._group, self._steps = group, np.arange(0, group, kept)

    def _clashes(self, places: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """For each request, how many of its words share a bank with another."""
        active = self._active[rows]
        taken = active.astype(np.uint32) << (places % self._banks).astype(np.uint32)
        clashes: np.ndarray = active.sum(-1) - np.bitwise_count(np.bitwise_or.reduce(taken, -1))
        return clashes

    def _sample(self, clashes: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(clashes), np.arange(len(clashes))
        return np.union1d(*(x[:: -(-len(x) // _SAMPLE) | 1] for x in rows))

    def _one_field(self, rows: np.ndarray) -> WordOrder:
        """The best XOR with one run of bits, as in CuTe's swizzles."""
        powers = [1 << k for k in range(self._group.bit_length())]
        terms = [
            Term(period, count, step)
            for count, period, step in itertools.product(powers[1:], self._periods, powers)
            if step in self._steps and count * step <= self._group
        ]
        places = np.array([self._words[rows] ^ term.of(self._words[rows]) for term in terms])
        return WordOrder(self._group, (terms[int(self._clashes(places, rows).sum(1).argmin())],))

    def _improved(self, order: WordOrder) -> WordOrder:
        """One period at a time gets the step that does most good."""
        count, steps = 0 if order.turns else 2, {term.period: term.step for term in order.terms}
        for _ in range(_ROUNDS):
            if not (clashes := self._clashes(now := order.place(self._words))).any():
                break
            rows, totals = self._sample(clashes), dict[int, np.ndarray]()
            now, words = now[rows], self._words[rows]
            for period in self._periods:
                keys = Term(period, count, 1).of(words) * self._steps[:, None, None]
                turned = now - now % self._group + (now + keys) % self._group
                totals[period] = self._clashes(turned if order.turns else now ^ keys, rows).sum(1)
            period = min(totals, key=lambda period: totals[period].min())
            if not (change := int(self._steps[totals[period].argmin()])):
                break
            old = steps.get(period, 0)
            steps[period] = (old + change) % self._group if order.turns else old ^ change
            order = replace(
                order, terms=tuple(Term(x, count, k) for x, k in sorted(steps.items()) if k)
            )
        return order

    def _orders(self, may_turn: bool, restarts: int) -> Iterator[WordOrder]:
        yield (plain := WordOrder(self._group))
        if self._periods and self._steps.size > 1:
            yield self._one_field(self._sample(self._clashes(self._words)))
            rng = np.random.default_rng(0)
            for attempt in range(restarts):
                steps: Sequence[int] = rng.choice(
                    self._steps, len(self._periods) * (attempt > 0)
                ).tolist()
                terms = (Term(x, 2, k) for x, k in zip(self._periods, steps, strict=False) if k)
                yield self._improved(replace(plain, terms=tuple(terms)))
            yield from [self._improved(replace(plain, turns=True))] if may_turn else []

    def best(self, may_turn: bool = True, restarts: int = 0) -> tuple[WordOrder, int]:
        """The first order without clashes, or else the one with the fewest, and how many it has."""
        tried = []
        for order in self._orders(may_turn, restarts):
            tried.append((order, int(self._clashes(order.place(self._words)).sum())))
            if not tried[-1][1]:
                break
        return min(tried, key=lambda pair: pair[1])
