"""Find and replace the statements of a TIR function by their paths."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from layoutir.tir.analyze.effects import Path

_BLOCK_FIELDS = (
    "iter_vars",
    "reads",
    "writes",
    "name_hint",
    "body",
    "init",
    "alloc_buffers",
    "match_buffers",
    "annotations",
)
_LOOP_FIELDS = (
    "loop_var",
    "min",
    "extent",
    "kind",
    "body",
    "thread_binding",
    "annotations",
    "step",
)
# A block's children.
INIT, BODY = 0, 1
LOAD, BLOCK = tvm.ir.TensorLoad, s_tir.SBlock


def handle(node: Any) -> int:
    """TVM makes a new Python object at each access, and `==` builds an expression."""
    return int(node.__chandle__())


def dtype_of(node: Any) -> str:
    return str(getattr(node.ty, "dtype", "handle"))


def called(node: Any) -> str:
    """The operator of a call, without its namespace; "" for any other node."""
    if not isinstance(node, tvm.ir.Call):
        return ""
    return str(node.op.name).rpartition(".")[2] if isinstance(node.op, tvm.ir.Op) else "call"


def choice_parts(node: Any) -> tuple[Any, Any, Any] | None:
    if isinstance(node, tirx.Select):
        return node.condition, node.true_value, node.false_value
    return tuple(node.args) if called(node) == "if_then_else" else None


def is_block(statement: Any) -> bool:
    return isinstance(statement, s_tir.SBlockRealize)


def is_loop(statement: Any) -> bool:
    return isinstance(statement, tirx.For)


def block_with(realize: Any, **changes: Any) -> Any:
    """A realized block with some fields changed, its `iter_values` and `predicate` among them."""
    outer = [changes.pop(name, getattr(realize, name)) for name in ("iter_values", "predicate")]
    fields = {name: getattr(realize.block, name) for name in _BLOCK_FIELDS}
    return s_tir.SBlockRealize(*outer, s_tir.SBlock(**{**fields, **changes}))


def loop_with(loop: Any, **changes: Any) -> Any:
    return tirx.For(**{**{name: getattr(loop, name) for name in _LOOP_FIELDS}, **changes})


def sequence(statements: Iterable[Any]) -> Any:
    """The statements as one, less any that are None; None if none is left."""
    flat = [part for statement in statements for part in flattened(statement)]
    return tirx.SeqStmt(flat) if len(flat) > 1 else next(iter(flat), None)


def flattened(statement: Any) -> list[Any]:
    if isinstance(statement, tirx.SeqStmt):
        return list(statement.seq)
    return [] if statement is None else [statement]


def children(statement: Any) -> list[Any]:
    if isinstance(statement, tirx.SeqStmt):
        return list(statement.seq)
    if is_block(statement):
        return [statement.block.init, statement.block.body]
    if isinstance(statement, tirx.IfThenElse):
        return [statement.then_case, statement.else_case]
    return [statement.body] if isinstance(statement, tirx.For | tirx.AttrStmt | tirx.While) else []


def with_children(statement: Any, new: list[Any]) -> Any:
    """A statement whose children are all None goes too."""
    if isinstance(statement, tirx.SeqStmt) or all(child is None for child in new):
        return sequence(new)
    if is_block(statement):
        return block_with(statement, init=new[INIT], body=or_nothing(new[BODY]))
    if isinstance(statement, tirx.IfThenElse):
        return tirx.IfThenElse(statement.condition, or_nothing(new[0]), new[1])
    if isinstance(statement, tirx.AttrStmt):
        return tirx.AttrStmt(statement.node, statement.attr_key, statement.value, new[0])
    return (
        loop_with(statement, body=new[0])
        if is_loop(statement)
        else tirx.While(statement.condition, new[0])
    )


def or_nothing(statement: Any) -> Any:
    return tirx.Evaluate(0) if statement is None else statement


def at_path(root: Any, path: Path) -> Any:
    for number in path:
        root = children(root)[number]
    return root


def walk(root: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    yield path, root
    for number, child in enumerate(children(root)):
        if child is not None:
            yield from walk(child, (*path, number))


def rewritten(root: Any, change: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    """`change` sees each statement after its children, with the path that it had at the start."""
    old = children(root)
    new = [None if x is None else rewritten(x, change, (*path, k)) for k, x in enumerate(old)]
    if any(a is not b for a, b in zip(old, new, strict=True)):
        root = with_children(root, new)
    return None if root is None else change(path, root)


def replaced(root: Any, replacements: dict[Path, Any]) -> Any:
    return rewritten(root, lambda path, statement: replacements.get(path, statement))


def swapped(node: Any, pairs: Iterable[tuple[Any, Any]]) -> Any:
    """`node` with each of these expressions, or variables, replaced wherever it stands."""
    table = {handle(old): new for old, new in pairs}

    def swap(x: Any) -> Any:
        return table.get(handle(x), x)

    return tvm_ffi.structural_map(node, (tirx.Expr, swap))


def found_in(node: Any, kind: Any) -> list[Any]:
    found: list[Any] = []
    tvm_ffi.structural_walk(node, (kind, found.append))
    return found


def sizes_given_by(params: Iterable[Any]) -> dict[int, Any]:
    """The scalar parameters and the variables that are a buffer's extent, by their handles."""
    parts = (x for p in params for x in (p.shape if tirx.is_buffer_var(p) else [p]))
    return {handle(x): x for x in parts if isinstance(x, tirx.Var)}


def with_first(root: Any, statement: Any) -> Any:
    return block_with(root, body=sequence([statement, root.block.body]))


def scope_of(root: Any, buffer: Any) -> Path:
    """The path of the statements among which a buffer exists."""
    for path, node in walk(root):
        if is_block(node) and any(x.same_as(buffer) for x in node.block.alloc_buffers):
            return (*path, BODY)
        if isinstance(node, tirx.AllocBuffer) and node.buffer.same_as(buffer):
            return path[:-1]
    return (BODY,)


def with_loads_from(node: Any, old: Any, new: Any, pairs: Iterable[tuple[Any, Any]] = ()) -> Any:
    """`swapped`, with loads from buffer `old` going to `new`."""

    def redirect(load: Any) -> Any:
        return tirx.BufferLoad(new, load.indices) if load.source.same_as(old) else load

    return swapped(tvm_ffi.structural_map(node, (LOAD, redirect)), pairs)


def with_root(function: Any) -> Any:
    """The function with a root block, which only one that has no block at all may lack."""
    if is_block(function.body) and not function.body.block.iter_vars:
        return function
    root = s_tir.SBlock([], [], [], "root", function.body)
    return function.with_body(s_tir.SBlockRealize([], True, root))
