"""Pictures of a chain as a strip of stages, and of a verdict."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from layoutir.arith import expr as ex
from layoutir.arith.expr import TRUE, Expr
from layoutir.arith.solvers.domain import from_one
from layoutir.arith.solvers.search import DEFAULT_BUDGET, Budget
from layoutir.diagrams.examples import at_example
from layoutir.diagrams.following import origins
from layoutir.diagrams.joins import panels_of
from layoutir.diagrams.maps import of_layout
from layoutir.diagrams.model import Coordinates, Panel, Picture, index_text
from layoutir.diagrams.options import DrawOptions
from layoutir.diagrams.stages import ChainStages
from layoutir.errors import LayoutError
from layoutir.ir import ops
from layoutir.ir.chain import Chain
from layoutir.ir.grain import Grain
from layoutir.ir.values import Value
from layoutir.simplify.prove.verdict import Verdict
from layoutir.simplify.prove.windows import Reduction
from layoutir.syntax.printer import call_text

_MOST_CELLS, _MOST_STAGES, _MOST_LEVELS = 1024, 10, 4
_NO_SOLVER = Budget(solver_units=0, cells=1 << 10)

StageRange = tuple[int, int]


def _in_pieces(chain: Chain, grain: Grain | None) -> Chain:
    """With the cells within each word along a further axis."""
    return Grain(grain.bits).split(chain) if grain else chain


def _about_pieces(grain: Grain | None) -> list[str]:
    if grain is None:
        return []
    flips = ["An XOR moves nothing, and the values of padding are not shown."] * bool(
        grain.masks[1:]
    )
    return [
        f"Each square is {grain.bits} bits. A wider cell lies along the last axis, low bits first.",
        *flips,
    ]


def _cancelling(chain: Chain, when: Expr, budget: Budget) -> list[StageRange]:
    with suppress(LayoutError):
        given = ex.all_of([from_one(*chain.sizes), chain.requirement, when])
        return Reduction.of(chain, given, budget, settled=False).with_undef_filled().spans
    return []


def _bars(spans: Sequence[StageRange], number: int, is_first_shown: bool) -> tuple[str | None, ...]:
    """For the stage that op `number` makes. The outermost spans come first."""
    depths = {s: sum(t != s and t[0] <= s[0] and s[1] <= t[1] for t in spans) for s in spans}
    bars: list[str | None] = [None] * min(max(depths.values(), default=-1) + 1, _MOST_LEVELS)
    for (first, last), depth in depths.items():
        if first <= number <= last and depth < len(bars):
            word = "and" if last == first + 1 else "to"
            text = f"ops {first + 1} {word} {last + 1} cancel" if first < last else "moves nothing"
            bars[depth] = text if number == first or is_first_shown else ""
    return tuple(bars)


def _path(chain: Chain, index: Coordinates) -> list[Coordinates | Value]:
    """What a cell of the output was at each stage, from the input or from where it was filled."""
    path: list[Coordinates | Value] = [index]
    for op in reversed(chain.ops):
        path.insert(0, origins([op], [path[0]])[0] if isinstance(path[0], tuple) else path[0])
    return path


def _strip(
    chain: Chain,
    example: Chain,
    options: DrawOptions,
    spans: Sequence[StageRange],
    path: Sequence[Coordinates | Value],
    cells: int,
    grain: Grain | None = None,
) -> list[Panel]:
    """`example` is on whole cells, and `path` on those of the `grain`."""
    count, shows_values = len(chain.ops) + 1, not (grain and grain.masks[1:])
    stages = ChainStages(
        _in_pieces(example, grain), options.label, options.overlay, shows_values=shows_values
    )
    shown = [k for k in range(count) if min(k, count - 1 - k) < _MOST_STAGES // 2]
    panels = []
    for k, before in zip(shown, [-1, *shown], strict=False):
        title = f"{k}. {call_text(chain.ops[k - 1]).replace('(x, ', '(', 1)}" if k else "input"
        marked = path[k] if path else None
        panel = stages.panel(
            k,
            title,
            None if options.is_whole else cells // len(shown),
            marked if isinstance(marked, tuple) else None,
        )
        if grain:
            tensor = example.with_steps(example.ops[:k])
            panel = replace(panel, subtitle=f"{tensor.dtype} {tensor.shape}")
        skipped = f", after {k - before - 1} ops that are not shown" if k > before + 1 else ""
        bars = _bars(spans[:_MOST_CELLS], k - 1, bool(skipped))
        panels.append(replace(panel, subtitle=panel.subtitle + skipped, spans=bars))
    return panels


def _of_joined(chain: Chain, options: DrawOptions, grain: Grain | None) -> Picture:
    if options.overlay or options.label != "logical":
        raise LayoutError(
            "overlays and physical labels follow one tensor; draw a part of the chain"
        )
    example, notes = at_example(chain, options.sizes)
    title = f"{chain.dtype} {', '.join(chain.inputs)} → {chain.output_shape}"
    panels = panels_of(_in_pieces(example, grain), None if options.is_whole else _MOST_CELLS)
    return Picture(title, [*notes, *_about_pieces(grain)], [[panel] for panel in panels])


def of_chain(chain: Chain, options: DrawOptions) -> Picture:
    grain = Grain.of([chain]) if chain.works_on_bits else None
    if chain.operands:
        return _of_joined(chain, options, grain)
    if len(chain.steps) == 1 and isinstance(op := chain.steps[0], ops.Transform):
        return of_layout(chain, op.index_map, options)
    example, notes = at_example(chain, options.sizes)
    spans = _cancelling(grain.split(chain) if grain else chain, TRUE, _NO_SOLVER)
    strip = _strip(chain, example, options, spans, (), _MOST_CELLS, grain)
    with suppress(LayoutError):
        notes += [f"It assumes that {fact}." for fact in chain.assumptions]
    notes += ChainStages(_in_pieces(example, grain), overlay=options.overlay).overlay_note()
    return Picture(chain.types_text("→"), [*notes, *_about_pieces(grain)], [strip])


def _path_text(path: Sequence[Coordinates | Value]) -> str:
    cells = [(k, x) for k, x in enumerate(path) if isinstance(x, tuple)]
    start = f"op {cells[0][0]} writes {path[0]} at " if cells[0][0] else "input "
    texts = [index_text(x) for _, x in cells]
    texts[5:-4] = ["..."] * bool(texts[5:-4])
    return f"The marked cell's path: {start}{' → '.join(texts)}"


def of_verdict(verdict: Verdict, options: DrawOptions, most_cells: int = _MOST_CELLS) -> Picture:
    title, *notes = (line.strip() for line in str(verdict).splitlines())
    picture, claim, failure = Picture(title, notes), verdict.claim, verdict.counterexample
    if claim is None:
        return picture
    sizes = (
        {ex.size_var(name): n for name, n in failure.sizes.items()} if failure else options.sizes
    )
    grain, sides = claim.grain, [claim.left] if claim.is_identity else [claim.left, claim.right]
    chains = claim.written[: len(sides)] if grain and claim.written else sides
    picture.notes += _about_pieces(grain)
    for chain, proved in zip(chains, sides, strict=True):
        # An op may be invalid at the counterexample's sizes, and then there are no cells to draw.
        with suppress(LayoutError):
            given, marked = (
                chain.with_sizes(sizes) if failure else chain,
                failure.index if failure else None,
            )
            if failure and given.indices:
                given = given.with_indices({g.name: failure.indices[g.name] for g in given.indices})
            if failure and marked is not None and grain and chain.dtype.bits > grain.bits:
                marked = (*marked, failure.bit // grain.bits)
            example, said = at_example(given, sizes, TRUE if failure else claim.when)
            if example.operands or claim.has_several_inputs:
                panels = panels_of(_in_pieces(example, grain), most_cells // len(chains), marked)
                picture.strips += [[panel] for panel in panels]
                continue
            path = [] if marked is None else _path(_in_pieces(example, grain), marked)
            spans = _cancelling(proved, claim.when, DEFAULT_BUDGET.glance())
            if verdict and claim.is_identity and chain.ops:
                spans = list(dict.fromkeys([*spans, (0, len(chain.ops) - 1)]))
            strip = _strip(chain, example, options, spans, path, most_cells // len(chains), grain)
            picture.strips.append(strip)
            picture.notes += [x for x in said if x not in picture.notes] + [
                _path_text(path) for _ in path[:1]
            ]
    return picture
