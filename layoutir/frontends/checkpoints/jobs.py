"""Match rules to a checkpoint's tensors, and check all that can be checked without reading one."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from layoutir.arith import expr as ex
from layoutir.arith.sizes import constant_shape
from layoutir.errors import LayoutError
from layoutir.frontends.checkpoints.reading import DTYPES, METADATA, Checkpoint, Stored
from layoutir.ir import ops
from layoutir.ir.chain import Chain, signature_of
from layoutir.ir.promises import Assumption
from layoutir.ir.signature import Signature
from layoutir.simplify.prove.tuples import to_results
from layoutir.simplify.prove.way_back import way_back
from layoutir.syntax.program import Program, Rule

_FORMAT_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_AS_WORDS = ("float4_e2m1fn", "bfloat16")


@dataclass(frozen=True)
class Move:
    """A chain on the bytes that a file holds, and the type that its result is stored with."""

    chain: Chain
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.chain.dtype.itemsize * constant_shape((self.chain.size,), "a checkpoint")[0]


@dataclass(frozen=True)
class Recipe:
    """A function at one set of sizes, in one direction. All tensors of those sizes share it."""

    inputs: tuple[str, ...]
    moves: tuple[Move, ...]
    checks: tuple[tuple[Assumption, Chain], ...] = ()
    """Each promise, with a chain that changes just those inputs that break it."""


@dataclass(frozen=True)
class Job:
    rule: Rule
    recipe: Recipe
    sources: tuple[str, ...]
    targets: tuple[str, ...]


def _matches(
    rule: Rule, names: Collection[str]
) -> Iterator[tuple[tuple[str, ...], tuple[str, ...]]]:
    """The names of each set of sources, and of its targets."""
    found, seen = dict[tuple[str, ...], tuple[str, ...]](), set[str]()
    for pattern in rule.sources:
        matched = [(name, texts) for name in names if (texts := pattern.match(name)) is not None]
        if not matched:
            near = difflib.get_close_matches(pattern, names, 1, 0)
            raise LayoutError(
                f"{pattern!r} matches no tensor" + "".join(f"; the nearest is `{x}`" for x in near)
            )
        for name, texts in (pair for pair in matched if pair[0] not in seen):
            sources = tuple(x.filled(texts) for x in rule.sources)
            for other in (other for other in sources if other not in names):
                raise LayoutError(f"`{name}` needs `{other}`, which the checkpoint lacks")
            found[sources] = tuple(x.filled(texts) for x in rule.targets)
            seen.update(sources)
    return iter(found.items())


def _turned(rule: Rule) -> Rule:
    return replace(rule, sources=rule.targets, targets=rule.sources)


def _from_words(tensor: Chain) -> Chain:
    if tensor.dtype.bits < 8:
        words = Chain((tensor.size // 2,), "uint8", tensor.name)
        return words.bitcast(tensor.dtype).reshape(tensor.shape)
    return Chain(tensor.shape, "uint16", tensor.name).bitcast(tensor.dtype)


def _on_stored_bytes(chain: Chain) -> Move:
    """The format packs cells of 4 bits. With those and bfloat16 as words, NumPy has all dtypes."""
    for x in (x for x in (*chain.tensors, chain) if x.dtype not in _FORMAT_NAMES):
        raise LayoutError(f"safetensors has no {x.dtype}; use bitcast to reach a dtype that it has")
    shape, dtype = constant_shape(chain.shape, "a checkpoint"), chain.dtype
    words = {x.name: _from_words(x) for x in chain.tensors if x.dtype in _AS_WORDS}
    chain = chain.with_inputs(words).without_promises()
    if dtype in _AS_WORDS:
        chain = chain.reshape(-1, 2).bitcast("uint8") if dtype.bits < 8 else chain.bitcast("uint16")
    return Move(chain, _FORMAT_NAMES[dtype], shape)


def _checks(results: Sequence[Chain]) -> Iterator[tuple[Assumption, Chain]]:
    for result in results:
        for fact in result.assumptions:
            tensor = next(x for x in result.tensors if x.name == (fact.source or result.name))
            cells = tensor.bitcast(fact.bitcast_to or tensor.dtype)
            kept = cells.extended([ops.Fill(cells.shape, fact.region.condition, fact.value)])
            yield replace(fact, source=None), _on_stored_bytes(kept.bitcast(tensor.dtype)).chain


class Planner:
    """`sizes` gives those that no shape does."""

    def __init__(self, program: Program, sizes: Mapping[str, int], is_inverse: bool) -> None:
        self._program, self._sizes, self._is_inverse = program, sizes, is_inverse
        self._recipes: dict[tuple[str, tuple[tuple[int, ...], ...]], Recipe] = {}
        if not program.rules:
            raise LayoutError(
                f'{program.path} has no rule; put @converts("{{layer}}.weight") above a function'
            )
        named = {str(size) for rule in program.rules for size in self._sizes_of(rule.name)}
        for name in (name for name in sizes if name not in named):
            raise LayoutError(f"no rule has the size `{name}`; leave it out")

    def _results(self, function: str) -> tuple[Chain, ...]:
        return to_results(self._program[function], "a rule")

    def _sizes_of(self, function: str) -> Sequence[ex.Expr]:
        return signature_of([*self._program.tensors(function), *self._results(function)]).sizes

    def jobs(self, checkpoint: Checkpoint) -> list[Job]:
        jobs, takers = list[Job](), dict[str, Rule]()
        for rule in self._program.rules:
            try:
                way = _turned(rule) if self._is_inverse else rule
                for sources, targets in _matches(way, checkpoint.tensors):
                    for name in sources:
                        if name in takers:
                            raise LayoutError(
                                f"the rule on line {takers[name].line} takes `{name}` already; "
                                "make the patterns narrower"
                            )
                        takers[name] = rule
                    given = {name: checkpoint.tensors[name] for name in sources}
                    jobs.append(Job(rule, self._recipe(rule.name, given), sources, targets))
            except LayoutError as error:
                raise type(error)(f"{self._program.path}:{rule.line}: {error}") from None
        taken = {METADATA, *checkpoint.tensors} - takers.keys()
        for job in jobs:
            for name in job.targets:
                if name in taken:
                    place = f"{self._program.path}:{job.rule.line}"
                    raise LayoutError(f"{place}: two tensors would be named `{name}`; rename one")
                taken.add(name)
        return jobs

    def _recipe(self, function: str, given: Mapping[str, Stored]) -> Recipe:
        inputs, results = self._program.tensors(function), self._results(function)
        declared = dict(zip(given, results if self._is_inverse else inputs, strict=True))
        for name, tensor in declared.items():
            if (dtype := DTYPES.get(given[name].dtype, given[name].dtype)) != tensor.dtype:
                raise LayoutError(
                    f"`{name}` has dtype {dtype}, but `{function}` has {tensor.dtype} there"
                )
        key = function, tuple(x.shape for x in given.values())
        if key not in self._recipes:
            sizes = self._sizes_of(function)
            signature = Signature({name: x.shape for name, x in declared.items()}, (), sizes)
            signature.input_roles = [f"`{name}`" for name in declared]
            stated = {str(x): self._sizes[str(x)] for x in sizes if str(x) in self._sizes}
            values = signature.bind(key[1][0], key[1][1:], stated)
            try:
                at_sizes = ([x.with_sizes(values) for x in side] for side in (inputs, results))
                self._recipes[key] = self._made(*at_sizes)
            except LayoutError as error:
                verb = "has no way back from" if self._is_inverse else "cannot take"
                raise type(error)(f"`{function}` {verb} `{next(iter(given))}`: {error}") from None
        return self._recipes[key]

    def _made(self, inputs: Sequence[Chain], results: Sequence[Chain]) -> Recipe:
        if self._is_inverse:
            back = way_back(results, inputs)
            return Recipe(
                tuple(f"y{k}" for k in range(len(results))), tuple(map(_on_stored_bytes, back))
            )
        moves = tuple(map(_on_stored_bytes, results))
        return Recipe(tuple(x.name for x in inputs), moves, tuple(dict.fromkeys(_checks(results))))


def name_that_cannot_return(jobs: Sequence[Job], names: Collection[str]) -> str | None:
    """Why the way back would not find the same tensors among the `names` of the output."""
    for rule in dict.fromkeys(job.rule for job in jobs):
        made = {job.targets: job.sources for job in jobs if job.rule == rule}
        try:
            for targets, sources in _matches(_turned(rule), names):
                if made.get(targets) != sources:
                    return (
                        f"the rule on line {rule.line} would take `{targets[0]}` for `{sources[0]}`"
                    )
        except LayoutError as error:
            return str(error)
    return None
