"""Time a kernel under other choices of schedule, one change at a time, and keep the fastest."""

from __future__ import annotations

import json
import math
import statistics
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from layoutir.arith.expr import Expr
from layoutir.errors import LayoutError
from layoutir.ir.chain import Chain
from layoutir.ir.signature import known_sizes
from layoutir.runtime import arrays, disk_cache
from layoutir.runtime.cache_keys import describe
from layoutir.targets.cpu.machine import fingerprint
from layoutir.targets.cpu.schedule.choices import CHANGES, DEFAULT, Choices

SECONDS = 8.0
_USUAL_BYTES = 8 << 20
_ROUNDS, _ROUND_SECONDS = 7, 0.002
# A smaller gain may be noise.
_WORTHWHILE = 1.03


def tuned(
    chain: Chain,
    given: Mapping[str, int],
    make: Callable[[Choices], Any],
    options: Hashable,
    progress: bool | None,
) -> Choices:
    """`make` gives a lazy kernel. `options` are all else that its speed depends on."""
    sizes, text = _sizes(chain, given), describe(chain)
    key = text and repr(("tuned", text, sorted(sizes.items()), options, fingerprint()))
    if key and (kept := disk_cache.load(key)):
        return Choices(**json.loads(kept))
    best = _search(chain, sizes, make, progress)
    if key:
        disk_cache.store(key, json.dumps(asdict(best)).encode())
    return best


def _sizes(chain: Chain, given: Mapping[str, int]) -> dict[str, int]:
    """Sizes that are not given get one value, the largest at which tensors have a usual size."""
    known, found = known_sizes(chain.sizes, given), list[dict[Expr, int]]()
    if len(known) == len(chain.sizes):
        chain.with_sizes(known)
        return dict(given)
    for value in (1 << k for k in range(_USUAL_BYTES.bit_length())):
        with suppress(LayoutError):
            fixed = chain.with_sizes(values := dict.fromkeys(chain.sizes, value) | known)
            shapes: Any = fixed.output_shape, *fixed.input_shapes.values()
            if found and max(map(math.prod, shapes)) * chain.dtype.itemsize > _USUAL_BYTES:
                break
            found.append(values)
    if not found:
        name = next(size.leaf for size in chain.sizes if size not in known)
        raise LayoutError(f"found no sizes to tune at; give them, as in tune={{{name!r}: 100}}")
    return {size.leaf: value for size, value in found[-1].items()}


def _arguments(chain: Chain, sizes: Mapping[str, int]) -> list[np.ndarray]:
    """The inputs, random index arrays, and the output."""
    fixed: Any = chain.specialize(dict(sizes))
    wanted, rng = (*fixed.tensors, fixed), np.random.default_rng(0)
    *inputs, out = tensors = [arrays.allocate(x.shape, x.dtype.numpy, aligned=True) for x in wanted]
    for x in tensors:
        # Until they are written, all pages are one page of zeros.
        x.reshape(-1).view(np.uint8).fill(0)
    limits = (max(min(own, default=1), 1) for own in fixed.signature.limits.values())
    tables = [rng.integers(n, size=g.shape) for g, n in zip(fixed.indices, limits, strict=True)]
    return [*inputs, *tables, out]


def _seconds(call: Callable[[], object]) -> float:
    start, calls = time.perf_counter(), 1
    call()
    while (elapsed := time.perf_counter() - start) < _ROUND_SECONDS:
        call()
        calls += 1
    return elapsed / calls


def _gain(old: Callable[[], object], new: Callable[[], object], deadline: float) -> float:
    """They take turns, since a machine's speed drifts."""
    ratios = [_seconds(old) / _seconds(new)]
    while len(ratios) < _ROUNDS and time.perf_counter() < deadline:
        ratios.append(_seconds(old) / _seconds(new))
    return statistics.median(ratios)


def _search(
    chain: Chain, sizes: Mapping[str, int], make: Callable[[Choices], Any], progress: bool | None
) -> Choices:
    deadline, (*given, out) = time.perf_counter() + SECONDS, _arguments(chain, sizes)

    def ready(kernel: Any) -> Callable[[], object]:
        call = partial(kernel, *given, out=out, sizes=sizes or None)
        call(), call()
        return call

    if not out.size:
        return DEFAULT
    best, total, longest = DEFAULT, 1.0, 0.0
    fastest, seen = ready(first := make(best)), [first.schedule]
    quiet = None if progress is None else not progress
    for change in (bar := tqdm(CHANGES, "tuning", leave=False, disable=quiet)):
        if (start := time.perf_counter()) + longest > deadline:
            break
        kernel = make(choices := replace(best, **change))
        if kernel.schedule not in seen:
            seen.append(kernel.schedule)
            if (gain := _gain(fastest, call := ready(kernel), deadline)) > _WORTHWHILE:
                best, fastest, total = choices, call, total * gain
                bar.set_postfix_str(f"{total:.2f} times as fast")
        longest = max(longest, time.perf_counter() - start)
    return best
