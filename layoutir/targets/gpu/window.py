"""Narrow cells that keep their order, as under a pad, picked from a window in shared memory.

A block loads the bytes between its first cell and its last. A cell that lies elsewhere is loaded on
its own, so the result is right for any box.
"""

from __future__ import annotations

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.arith.sizes import tidy_size
from layoutir.plan import Box
from layoutir.targets.gpu import direct
from layoutir.targets.gpu.program import (
    SECTOR,
    THREAD,
    THREADS,
    WORD,
    Barrier,
    Branch,
    Part,
    Place,
    Statement,
    Transfer,
    UnrolledLoop,
    block_digits,
)

_VECTOR, _LOADS, _STORES = 16, 2, 7
_WINDOW, _WORDS = _LOADS * THREADS * _VECTOR, _STORES * THREADS
# A remainder by this changes no offset that is read, but shows that 32 bits will do.
_MOST_OFFSET = 1 << 30
_TURN, (_BLOCK,) = ex.index_var("turn"), block_digits(1)
_SLOT = _TURN * THREADS + THREAD


def _picked(box: Box, itemsize: int, number: Expr, start: Expr, length: Expr) -> list[Statement]:
    """How the output's word with that `number` is put together and stored."""
    lanes, word = WORD // itemsize, Place("registers", 0)
    picks, fills, strays = list[Statement](), list[Statement](), list[tuple[Expr, Statement]]()
    for lane in range(lanes):
        flat, held = number * lanes + lane, word._replace(byte=lane * itemsize)
        cell = direct.cell_at(box, flat)
        ahead = (ex.substitute(box.source, cell) - start) % _MOST_OFFSET
        # Padding is picked too and then overwritten, which costs less than a condition.
        picks.append(Transfer(held, Place("shared", ahead % _WINDOW), itemsize))
        guards = [(ex.substitute(guard, cell), data) for guard, data in box.fills]
        fills += [Transfer(held, data, itemsize, guard) for guard, data in reversed(guards)]
        is_far, far = ex.ge(ahead, length), Place("src", (start + ahead) % _MOST_OFFSET)
        needs = [
            is_far,
            direct.exists_in_word(box, lanes, flat),
            *(ex.negate(g) for g, _ in guards),
        ]
        strays.append((is_far, Transfer(held, far, itemsize, ex.all_of(needs))))
    tests, loads = zip(*strays, strict=True)
    return [
        *picks,
        *fills,
        Branch(ex.any_of(tests), loads),
        direct.word_stored(box, itemsize, number, word),
    ]


def through_window(box: Box, itemsize: int, stop: IntLike) -> Part | None:
    """For an input of `stop` bytes, and an output that has no gaps."""
    if (plain := direct.by_words(box, itemsize)) is None or ex.lookups(box.source):
        return None
    lanes = WORD // itemsize
    first, last = (
        ex.substitute(box.source, direct.cell_at(box, block * (_WORDS * lanes))) % _MOST_OFFSET
        for block in (_BLOCK, _BLOCK + 1)
    )
    start, end = first // SECTOR * SECTOR, ex.minimum(stop, last + 2 * SECTOR) // _VECTOR * _VECTOR
    length = ex.minimum(ex.maximum(end - start, 0), _WINDOW)
    held, at = Place("registers", _TURN * _VECTOR), _SLOT * _VECTOR
    number, words = _BLOCK * _WORDS + _SLOT, ex.ceildiv(box.cells, lanes)
    picking = Branch(ex.compare("<", number, words), _picked(box, itemsize, number, start, length))
    body: list[Statement] = [
        UnrolledLoop(
            _TURN,
            _LOADS,
            [Transfer(held, Place("src", start + at), _VECTOR, ex.compare("<", at, length))],
        ),
        UnrolledLoop(_TURN, _LOADS, [Transfer(Place("shared", at), held, _VECTOR)]),
        Barrier(),
        UnrolledLoop(_TURN, _STORES, [picking]),
    ]
    grid, when = (
        (tidy_size(ex.ceildiv(words, _WORDS)),),
        ex.all_of([plain.when, direct.are_aligned(_VECTOR, 1)]),
    )
    return Part("shared", grid, body, _LOADS * _VECTOR, _WINDOW, when, ex.le(stop, _MOST_OFFSET))
