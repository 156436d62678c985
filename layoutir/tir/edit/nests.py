"""Build blocks and loop nests from our own formulas, and move a function to other buffers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from layoutir.arith import expr as ex
from layoutir.arith.expr import TRUE, Expr, IntLike
from layoutir.arith.normal.conditions import assume, normal_test, simplify_condition
from layoutir.arith.normal.scope import Scope
from layoutir.arith.sizes import Shape
from layoutir.arith.solvers.domain import Domain
from layoutir.ir.access import Access, Read, axes
from layoutir.ir.dtypes import DType
from layoutir.ir.values import undef
from layoutir.tir import statements as st
from layoutir.tir.analyze.effects import Model
from layoutir.tir.analyze.terms import NotAnIndex, identifier, index_reader, read_indices
from layoutir.tir.expressions import all_to_tvm, constant_to_tvm
from layoutir.tir.statements import dtype_of, handle

SPATIAL, REDUCING, OPAQUE = tirx.IterVar.DataPar, tirx.IterVar.CommReduce, tirx.IterVar.Opaque
# A block's annotation: it only states a fact, so it declares no region and binds no schedule.
NOTE = "layoutir.note"


@dataclass(frozen=True)
class Writer:
    """Turns formulas into TIR of one integer dtype."""

    variables: Mapping[Expr, Any]
    dtype: str

    @classmethod
    def like(
        cls, variables: Mapping[Expr, Any], examples: Iterable[Any], shape: Shape = ()
    ) -> Writer:
        """With the widest dtype of `examples`, and one that can count the cells of `shape`."""
        cells = math.prod(n for n in shape if isinstance(n, int))
        wide = cells >= 2**31 or any(dtype_of(x) == "int64" for x in examples)
        return cls(variables, "int64" if wide else "int32")

    def __call__(self, formula: IntLike) -> Any:
        return self.each([formula])[0]

    def each(self, formulas: Sequence[IntLike]) -> list[Any]:
        return all_to_tvm(formulas, self.variables, self.dtype)

    def knowing(self, names: Sequence[Expr], values: Sequence[Any]) -> Writer:
        return replace(self, variables={**self.variables, **dict(zip(names, values, strict=True))})

    def span(self, start: IntLike, extent: IntLike) -> Any:
        return tvm.ir.Range.from_min_extent(self(start), self(extent))


def block_name(model: Model, wanted: str) -> str:
    taken = {block.name for block in model.blocks}
    return identifier(wanted, taken.__contains__)


def nest(
    name: str,
    write: Writer,
    cells: Domain,
    body: Callable[[Writer], Any],
    where: Expr = TRUE,
    kinds: Sequence[int] | None = None,
    like: Sequence[Any] = (),
    **fields: Any,
) -> Any:
    """Loops over `cells` around a block. `body`, and `init` if given, get the block's variables.

    If the loops in `like` are as many, the new ones take their variables, and so their handles.
    """
    counters, own = (
        [tirx.Var(f"{stem}{k}", write.dtype) for k in range(len(cells.axes))]
        for stem in ("ax", "v")
    )
    if [dtype_of(loop.loop_var) for loop in like] == [write.dtype] * len(own):
        counters = [loop.loop_var for loop in like]
    kinds = kinds or [SPATIAL] * len(own)
    iter_vars = [
        tirx.IterVar(write.span(0, n), *pair)
        for n, *pair in zip(cells.extents, own, kinds, strict=True)
    ]
    inside, init = write.knowing(cells.axes, own), fields.pop("init", None)
    block = s_tir.SBlock(iter_vars, [], [], name, body(inside), init and init(inside), **fields)
    statement = guarded(s_tir.SBlockRealize(counters, True, block), inside, cells, where)
    return loops_around(statement, counters, cells.extents, write)


def loops_around(statement: Any, counters: Sequence[Any], extents: Shape, write: Writer) -> Any:
    for counter, extent in reversed(list(zip(counters, extents, strict=True))):
        statement = tirx.For(counter, write(0), write(extent), tirx.ForKind.SERIAL, statement)
    return statement


def guarded(realize: Any, write: Writer, variables: Domain, where: Expr) -> Any:
    """The block, doing nothing but where its `variables` meet a condition.

    An `if` is used, since TVM's primitives refuse a block whose predicate they cannot invert.
    """
    block = realize.block
    kinds = zip(variables.axes, block.iter_vars, strict=True)
    first = {name: 0 for name, axis in kinds if axis.iter_type == REDUCING}

    def wrapped(statement: Any, condition: Expr) -> Any:
        test = simplify_condition(variables.scope(), condition)
        is_bare = statement is None or test == TRUE
        return statement if is_bare else tirx.IfThenElse(write(test), statement, None)

    init = wrapped(block.init, ex.substitute(where, first))
    return st.block_with(realize, init=init, body=wrapped(block.body, where))


def naming_block(name: str, buffer: Any, annotations: dict[str, int]) -> Any:
    """A block that mentions a buffer, and does nothing."""
    corner = tirx.BufferLoad(buffer, [tirx.IntImm(dtype_of(n), 0) for n in buffer.shape])
    block = s_tir.SBlock([], [], [], name, tirx.Evaluate(corner), annotations=annotations)
    return s_tir.SBlockRealize([], True, block)


def _as_bits(value: Any) -> Any:
    bits = f"uint{DType(dtype_of(value)).bits}"
    is_bits = st.called(value) == "reinterpret" and dtype_of(value.args[0]) == bits
    return value.args[0] if is_bits else tirx.reinterpret(bits, value)


def assuming_nest(
    name: str,
    write: Writer,
    cells: Domain,
    where: Expr,
    buffer: Any,
    value: Callable[[Writer], Any],
) -> Any:
    """States that the buffer's cells which meet `where` hold `value`."""

    def body(inside: Writer) -> Any:
        sides = [tirx.BufferLoad(buffer, inside.each(cells.axes)), value(inside)]
        if "float" in str(buffer.dtype) and not isinstance(sides[1], tirx.FloatImm):
            # `==` is false of a NaN, and a false assumption is undefined behaviour.
            sides = list(map(_as_bits, sides))
        excuse = inside(simplify_condition(cells.scope(), ex.negate(where)))
        return tirx.Evaluate(tirx.assume(tirx.Or(excuse, tirx.EQ(*sides))))

    return nest(name, write, cells, body, annotations={NOTE: 1})


def moved_value(
    access: Access,
    loads: Mapping[str | None, Callable[[Any], Any]],
    dtype: str,
    write: Writer,
    undefined: Any = None,
) -> Any:
    """What an Access gives at the cell `axes`, as a TIR expression."""
    value = None
    for case in reversed(access.cases):
        if isinstance(case.result, Read):
            result = loads[case.result.source](write.each(case.result.index))
        elif case.result is undef and undefined is not None:
            result = undefined
        else:
            result = constant_to_tvm(case.result, dtype)
        value = result if value is None else tirx.if_then_else(write(case.guard), result, value)
    return value


def moving_nest(name: str, write: Writer, access: Access, source: Any, target: Any) -> Any:
    cells = Domain(axes(len(access.output_shape)), access.output_shape)

    def body(inside: Writer) -> Any:
        value = moved_value(
            access, {None: partial(tirx.BufferLoad, source)}, str(source.dtype), inside
        )
        return tirx.BufferStore(target, value, inside.each(cells.axes))

    return nest(name, write, cells, body)


def tidied(node: Any, write: Writer, cells: Domain, guard: Expr) -> Any:
    """`node` with each index in its simplest form, for the points of `cells` that meet `guard`."""
    for _, loop in st.walk(node) if isinstance(node, tirx.Stmt) else ():
        if (
            st.is_loop(loop)
            and all(isinstance(x, tirx.IntImm) for x in (loop.min, loop.extent))
            and loop.min.value == 0
        ):
            inner = ex.index_var(f"inner{len(cells.axes)}")
            cells, write = (
                cells.joined([inner], [int(loop.extent)]),
                write.knowing([inner], [loop.loop_var]),
            )
    known = [
        (name, x) for name, x in write.variables.items() if name.op == "size" or name in cells.axes
    ]
    reader = index_reader({handle(x): [(TRUE, name)] for name, x in known})
    scope = cells.scope()
    assume(scope, normal_test(scope, guard))

    def tidy(index: Any) -> Any:
        try:
            return replace(write, dtype=dtype_of(index))(scope.simplify(reader.integer(index)))
        except NotAnIndex:
            return index

    return tvm_ffi.structural_map(
        node,
        [
            (tvm.ir.TensorLoad, lambda x: tirx.BufferLoad(x.source, [*map(tidy, x.indices)])),
            (
                tirx.BufferStore,
                lambda x: tirx.BufferStore(x.buffer, x.value, [*map(tidy, x.indices)]),
            ),
        ],
    )


def folded(index: Any) -> Any:
    """An index with its constants collected, whatever its variables hold."""
    try:
        (formula,), variables = read_indices([index])
    except NotAnIndex:
        return index
    return Writer(variables, dtype_of(index))(Scope().simplify(formula))


def whole_region(buffer: Any) -> Any:
    spans = [tvm.ir.Range.from_min_extent(tirx.IntImm(dtype_of(n), 0), n) for n in buffer.shape]
    return tirx.BufferRegion(buffer, spans)


def with_buffer_moved(
    function: Any,
    old: Any,
    new: Any,
    load: Callable[[Any], Any],
    store: Callable[[Any], Any],
) -> Any:
    """The function on buffer `new`, with each load from `old` and store to it replaced."""
    rules = [
        (tvm.ir.TensorLoad, lambda x: load(x) if x.source.same_as(old) else x),
        (tirx.BufferStore, lambda x: store(x) if x.buffer.same_as(old) else x),
        (
            tvm.ir.TensorRegion,
            lambda x: whole_region(new) if x.source.same_as(old) else x,
        ),
    ]
    body = st.swapped(tvm_ffi.structural_map(function.body, rules), [(old, new)])
    return with_params(
        function.with_body(body), [new if p.same_as(old) else p for p in function.params]
    )


def with_temporaries(function: Any, added: Iterable[Any] = (), gone: Iterable[Any] = ()) -> Any:
    root, dropped = function.body, set(map(handle, gone))
    kept = [x for x in root.block.alloc_buffers if handle(x) not in dropped]
    return function.with_body(st.block_with(root, alloc_buffers=[*kept, *added]))


def temporary_like(model: Model, buffer: Any, shape: Sequence[Any], suffix: str) -> Any:
    name = identifier(buffer.name + suffix, {x.name for x in model.tensors}.__contains__)
    return tirx.decl_buffer(list(shape), str(buffer.dtype), name, scope=buffer.scope())


def reshaped(buffer: Any, shape: Sequence[Any], name: str | None = None) -> Any:
    options = {"scope": buffer.scope(), "data_alignment": int(buffer.data_alignment)}
    options |= {"layout": None} if buffer.ty.layout is None else {}
    return tirx.decl_buffer(list(shape), str(buffer.dtype), name or str(buffer.name), **options)


def with_params(function: Any, params: Sequence[Any]) -> Any:
    """A size that the new parameters no longer show as an extent is added to them, at the end."""
    everything = [function.body, *(x for p in params if tirx.is_buffer_var(p) for x in p.shape)]
    used = {handle(x) for part in everything for x in st.found_in(part, tirx.Var)}
    missing = used - set(st.sizes_given_by(params))
    lost = [x for key, x in st.sizes_given_by(function.params).items() if key in missing]
    return tirx.PrimFunc([*params, *lost], function.body, function.ret_type, function.attrs)
