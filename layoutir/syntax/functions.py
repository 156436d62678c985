"""The functions of a parsed `.lir` file, as chains."""

from __future__ import annotations

import ast
import difflib
import inspect
import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any

from layoutir import hooks
from layoutir.arith import expr as ex
from layoutir.arith.expr.reader import MAX_NESTING, NodeError
from layoutir.arith.solvers.domain import Domain, from_one
from layoutir.arith.solvers.search import find
from layoutir.errors import LayoutError
from layoutir.ir.chain import UNNAMED, Chain
from layoutir.ir.indices import Indices, to_indices
from layoutir.ir.joins import concat, stack
from layoutir.ir.maps.index_map import IndexMap
from layoutir.ir.op_methods import OpMethods
from layoutir.ir.signature import placeholders_of
from layoutir.ir.values import ZERO
from layoutir.syntax.arguments import ArgumentReader, located, plain_name
from layoutir.syntax.patterns import Pattern
from layoutir.syntax.program import CLAIM_KINDS, Claim, Program, Rule

MAX_CALLED_OPS = 500_000
_RULE = '@converts("{layer}.q", "{layer}.k", to="{layer}.qk")'

# What an expression gives: a tensor, or several.
Tensors = Chain | tuple[Chain, ...]

_JOINS = {"concat": concat, "concatenate": concat, "stack": stack}
_ALIASES = {"layout_transform": "transform_layout", "inv_layout_transform": "inv_transform_layout"}
_METHODS = [x for x in vars(OpMethods) if x[0] != "_" and x not in OpMethods.__abstractmethods__]
OPS = (*_METHODS, *_ALIASES, *_JOINS, "convert")


def _convert(x: Chain, src: Any, dst: Any, shape: Any, pad_value: Any = ZERO) -> Any:
    return hooks.call("convert_tensor", x, src, dst, shape, pad_value)


def _is_ignored(statement: ast.stmt) -> bool:
    """Imports and docstrings keep editors happy, and mean nothing."""
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or isinstance(statement, ast.Import | ast.ImportFrom | ast.Pass)


def _assignment(statement: ast.stmt) -> tuple[str, ast.expr, ast.expr | None] | None:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]):
            return name, statement.value, None
        case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
            return name, value, statement.annotation
    return None


@dataclass
class _Body:
    """The names inside one function."""

    tensors: dict[str, Tensors]
    arguments: ArgumentReader

    def assign(self, name: str, value: Tensors) -> None:
        self.tensors[name] = value
        self.arguments.names.pop(name, None)


class FileReader:
    def __init__(self, module: ast.Module) -> None:
        self._arguments = ArgumentReader()
        self._functions: dict[str, ast.FunctionDef] = {}
        self._chains: dict[str, Tensors] = {}
        self._parameters: dict[str, tuple[Chain, ...]] = {}
        self._arrays: dict[str, tuple[Indices, ...]] = {}
        self._in_progress: list[str] = []
        self._called_ops = 0
        for statement in module.body:
            assignment = _assignment(statement)
            name = assignment[0] if assignment else getattr(statement, "name", None)
            if name in self._functions or name in self._arguments.names:
                raise NodeError(f"`{name}` is defined twice; rename one", statement)
            if isinstance(statement, ast.FunctionDef):
                self._functions[statement.name] = statement
            elif assignment is not None:
                with located(statement):
                    self._arguments.define(assignment[0], assignment[1])
            elif not _is_ignored(statement):
                raise NodeError("a file holds only functions and `name = value` lines", statement)

    def program(self, path: str) -> Program:
        chains = {name: self._chain(name, node) for name, node in self._functions.items()}
        claims, rules = list[Claim](), list[Rule]()
        for name, function in self._functions.items():
            for decorator in function.decorator_list:
                if isinstance(decorator, ast.Call) and plain_name(decorator.func) == "converts":
                    with located(decorator):
                        rules.append(self._rule(decorator, name))
                else:
                    claims.append(self._claim(decorator, name))
        return Program(path, chains, tuple(claims), self._parameters, tuple(rules))

    def _rule(self, call: ast.Call, name: str) -> Rule:
        def patterns(nodes: list[ast.expr]) -> tuple[Pattern, ...]:
            values = list(map(self._arguments.value, nodes))
            texts = [
                x for value in values for x in (value if isinstance(value, tuple) else [value])
            ]
            if not all(isinstance(text, str) for text in texts):
                raise LayoutError(f"the names are strings, as in {_RULE}")
            return tuple(map(Pattern, texts))

        if any(keyword.arg != "to" for keyword in call.keywords) or self._arrays[name]:
            raise LayoutError(f"write {_RULE}, on a function that takes only tensors")
        sources = patterns(call.args)
        targets = (
            patterns([keyword.value for keyword in call.keywords]) if call.keywords else sources
        )
        for names, tensors, verb in (
            (sources, self._parameters[name], "takes"),
            (targets, _as_tuple(self._chains[name]), "returns"),
        ):
            if not len(set(names)) == len(names) == len(tensors):
                raise LayoutError(
                    f"`{name}` {verb} {len(tensors)} tensors; name each, as in {_RULE}"
                )
        for pattern in (
            x for x in (*sources, *targets) if {*x.wildcards} != {*sources[0].wildcards}
        ):
            raise LayoutError(f"{pattern!r} and {sources[0]!r} must have the same wildcards")
        return Rule(name, sources, targets, call.lineno)

    def _claim(self, decorator: ast.expr, name: str) -> Claim:
        call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
        kind = plain_name(call.func) or ""
        if kind not in CLAIM_KINDS:
            raise NodeError(
                f"a claim is one of: @{', @'.join(CLAIM_KINDS)}; a rule is {_RULE}", decorator
            )
        needs_other, options = CLAIM_KINDS[kind][0], {k.arg: k.value for k in call.keywords}
        if len(call.args) != needs_other or not options.keys() <= {"when", "allow_zero"}:
            usage = f'@{kind}({"other, " * needs_other}when="n % 8 == 0", allow_zero=True)'
            raise NodeError(f"write {usage}, where `when` and `allow_zero` are optional", decorator)
        other = None
        for arg in call.args:
            other = str(arg.value) if isinstance(arg, ast.Constant) else plain_name(arg)
            if other not in self._functions:
                raise NodeError("this is not a function of this file", arg)
        when = ex.all_of(
            self._arguments.condition(k.value) for k in call.keywords if k.arg == "when"
        )
        zeros = self._arguments.zeros(options["allow_zero"]) if "allow_zero" in options else False
        return Claim(kind, name, other, when, decorator.lineno, zeros)

    def _chain(self, name: str, caller: ast.AST) -> Tensors:
        if name in self._in_progress:
            raise NodeError(f"`{name}` calls itself, which would never end", caller)
        if len(self._in_progress) > MAX_NESTING:
            raise NodeError(f"calls are nested more than {MAX_NESTING} deep", caller)
        if name not in self._chains:
            self._in_progress.append(name)
            self._chains[name] = self._function(self._functions[name])
            self._in_progress.pop()
        return self._chains[name]

    def _function(self, function: ast.FunctionDef) -> Tensors:
        body, arrays = self._parameters_of(function)
        statements = [statement for statement in function.body if not _is_ignored(statement)]
        last = statements.pop() if statements else function
        for statement in statements:
            with located(statement):
                self._statement(statement, body)
        if not isinstance(last, ast.Return) or last.value is None:
            raise NodeError(f"`{function.name}` must end by returning a tensor", last)
        result = self._annotated(self._tensors(last.value, body), function.returns, body)
        used = placeholders_of(op for chain in _as_tuple(result) for op in chain.ops)
        if used != arrays:
            names = ", ".join(array.name for array in used) or "none"
            raise NodeError(
                f"list the index arrays in the order of their first use: {names}", function
            )
        self._arrays[function.name] = arrays
        return result

    def _parameters_of(self, function: ast.FunctionDef) -> tuple[_Body, tuple[Indices, ...]]:
        signature = function.args
        params = [*signature.posonlyargs, *signature.args, *signature.kwonlyargs]
        extras = (
            signature.vararg or signature.kwarg or signature.defaults or any(signature.kw_defaults)
        )
        if not params or extras or params[0].annotation is None:
            raise NodeError(
                "a chain takes typed tensors, as in `def f(x: Tensor[4, 8]):`", function
            )
        count = 1 + len(list(itertools.takewhile(_is_tensor_parameter, params[1:])))
        keeps_names = count > 1 or params[0] in signature.kwonlyargs
        tensors: dict[str, Chain] = {}
        for param in params[:count]:
            assert param.annotation is not None
            shape, dtype = self._arguments.tensor_type(param.annotation)
            with located(param):
                if param.arg in tensors:
                    raise LayoutError(f"`{param.arg}` names two parameters; rename one")
                name = param.arg if keeps_names else UNNAMED
                tensors[param.arg] = Chain(shape, dtype or "float32", name)
        self._parameters[function.name] = tuple(tensors.values())
        body = _Body(dict(tensors), ArgumentReader(self._arguments.names))
        return body, tuple(body.arguments.placeholder(param) for param in params[count:])

    def _statement(self, statement: ast.stmt, body: _Body) -> None:
        match statement:
            case ast.Assign(targets=[ast.Tuple(elts=targets)]) if all(map(plain_name, targets)):
                values = self._tensors(statement.value, body)
                if not isinstance(values, tuple) or len(values) != len(targets):
                    count = len(_as_tuple(values))
                    raise LayoutError(f"there are {len(targets)} names for {count} tensors")
                for target, part in zip(targets, values, strict=True):
                    body.assign(str(plain_name(target)), part)
                return
        assignment = _assignment(statement)
        if assignment is None:
            raise LayoutError(
                "a chain holds only lines such as `y = pad(x, ...)`, then one `return`"
            )
        name, value, annotation = assignment
        if self._is_tensor(value, body):
            body.assign(name, self._annotated(self._tensors(value, body), annotation, body))
        else:
            body.arguments.define(name, value)
            body.tensors.pop(name, None)

    def _is_tensor(self, node: ast.expr, body: _Body) -> bool:
        if isinstance(node, ast.Call):
            called = plain_name(node.func) or getattr(node.func, "attr", "")
            on_tensor = any(
                isinstance(arg, ast.Name) and arg.id in body.tensors for arg in node.args
            )
            return on_tensor or called in OPS or called in self._functions
        if isinstance(node, ast.List | ast.Tuple):
            return bool(node.elts) and all(self._is_tensor(item, body) for item in node.elts)
        if isinstance(node, ast.Subscript):
            return plain_name(node.value) != "s_"
        return isinstance(node, ast.Name) and node.id in body.tensors

    def _annotated(self, value: Tensors, annotation: ast.expr | None, body: _Body) -> Tensors:
        if isinstance(value, Chain):
            return self._checked(value, annotation, body)
        match annotation:
            case ast.Subscript(slice=ast.Tuple(elts=types)) | ast.Tuple(elts=types) if len(
                types
            ) == len(value):
                for part, kind in zip(value, types, strict=True):
                    self._checked(part, kind, body)
            case ast.expr():
                raise NodeError(f"this is a tuple of {len(value)} tensors", annotation)
        return value

    def _checked(self, chain: Chain, annotation: ast.expr | None, body: _Body) -> Chain:
        if annotation is not None:
            shape, dtype = body.arguments.tensor_type(annotation)
            fits = len(shape) == len(chain.output_shape) and dtype in (None, chain.dtype)
            if fits and shape != chain.output_shape:
                differs = ex.negate(ex.all_equal(shape, chain.output_shape))
                sizes = Domain(given=chain.requirement).where(from_one(differs))
                fits = find(differs, sizes).is_empty
            if not fits:
                actual = f"{chain.dtype} of shape {chain.output_shape}"
                raise NodeError(
                    f"the tensor is {actual}, not what this annotation says", annotation
                )
        return chain

    def _tensor(self, node: ast.expr, body: _Body) -> Chain:
        if isinstance(value := self._tensors(node, body), tuple):
            raise NodeError("expected one tensor, not several; pick one, or concat them", node)
        return value

    def _tensors(self, node: ast.expr, body: _Body) -> Tensors:
        with located(node):
            if isinstance(node, ast.Name) and node.id in body.tensors:
                return body.tensors[node.id]
            if isinstance(node, ast.List | ast.Tuple) and node.elts:
                return tuple(self._tensor(item, body) for item in node.elts)
            if isinstance(node, ast.Subscript):
                value, key = self._tensors(node.value, body), body.arguments.key(node.slice)
                if isinstance(value, tuple) and key not in range(-len(value), len(value)):
                    raise LayoutError(f"pick one of these {len(value)} tensors by its number")
                picked: Chain = value[key]
                return picked
            if isinstance(node, ast.Call):
                return self._call(node, body)
            raise LayoutError(f"expected a tensor: {', '.join(body.tensors)}, or an op on one")

    def _call(self, node: ast.Call, body: _Body) -> Tensors:
        name, operands = plain_name(node.func), list(node.args)
        if name is None and isinstance(node.func, ast.Attribute):
            name, operands = node.func.attr, [node.func.value, *operands]
        if name not in self._functions and name not in OPS:
            nearest = difflib.get_close_matches(name or "", [*OPS, *self._functions], 1)
            hint = f"did you mean `{nearest[0]}`?" if nearest else f"the ops are: {', '.join(OPS)}"
            raise LayoutError(f"there is no op or function `{name}`; {hint}")
        if not operands:
            raise LayoutError(f"`{name}` takes the tensor as its first argument")
        if name in self._functions:
            return self._own_function(name, node, operands, body)
        method: Any
        if name in _JOINS:
            method = partial(_JOINS[name], _as_tuple(self._tensors(operands[0], body)))
        elif name == "convert":
            method = partial(_convert, self._tensor(operands[0], body))
        else:
            method = getattr(self._tensor(operands[0], body), _ALIASES.get(name, name))
        try:
            bound = inspect.signature(method).bind(
                *operands[1:], **{str(k.arg): k.value for k in node.keywords}
            )
        except TypeError as error:
            names = ", ".join(p for p in inspect.signature(method).parameters if p != "more")
            raise LayoutError(f"{error}; write `{name}(x, {names})`") from None
        for key, given in bound.arguments.items():
            is_tensor = key == "update"
            value = (
                self._tensor(given, body) if is_tensor else _argument(key, given, body.arguments)
            )
            bound.arguments[key] = value
        result: Tensors = method(*bound.args, **bound.kwargs)
        return result

    def _own_function(
        self, name: str, node: ast.Call, operands: list[ast.expr], body: _Body
    ) -> Tensors:
        callee = self._chain(name, node)
        params, placeholders = self._parameters[name], self._arrays[name]
        if len(operands) != len(params) + len(placeholders) or node.keywords:
            tensors = f"{len(params)} tensors" if params[1:] else "one tensor"
            others = ", ".join(array.name for array in placeholders) or "nothing else"
            raise LayoutError(f"`{name}` takes {tensors} and {others}")
        given = [self._tensor(operand, body) for operand in operands[: len(params)]]
        self._called_ops += sum(chain.op_count for chain in _as_tuple(callee))
        if self._called_ops > MAX_CALLED_OPS:
            raise LayoutError(f"calls expand to over {MAX_CALLED_OPS} ops in all; split the file")
        arrays = [
            to_indices(body.arguments.value(g), "an index array") for g in operands[len(params) :]
        ]
        pairs = list(zip(params, given, strict=True)), list(zip(placeholders, arrays, strict=True))
        results = tuple(_applied(chain, *pairs) for chain in _as_tuple(callee))
        return results if isinstance(callee, tuple) else results[0]


def _as_tuple(value: Tensors) -> tuple[Chain, ...]:
    return value if isinstance(value, tuple) else (value,)


def _is_tensor_parameter(param: ast.arg) -> bool:
    kind = param.annotation
    return isinstance(kind, ast.Subscript) and plain_name(kind.value) == "Tensor"


def _argument(key: str, given: Any, reader: ArgumentReader) -> Any:
    if key == "more":
        return tuple(map(reader.value, given))
    if key == "key":
        return reader.key(given)
    if key == "dtype":
        return reader.dtype_text(given)
    if key == "condition":
        return reader.condition(given)
    value = reader.predicate(given) if key == "where" else reader.value(given)
    if key == "index_map" and not isinstance(value, IndexMap | str):
        raise NodeError("expected a map: a lambda, layout(...), or a name defined above", given)
    return value


def _applied(
    callee: Chain, tensors: list[tuple[Chain, Chain]], arrays: list[tuple[Indices, Indices]]
) -> Chain:
    """Each pair is a parameter and its argument, which gives any size that is a bare extent."""
    sizes: dict[ex.Expr, ex.IntLike] = {}
    shapes = [(own.input_shape, given.output_shape) for own, given in tensors]
    for pair in [*shapes, *((own.shape, given.shape) for own, given in arrays)]:
        for declared, actual in zip(*pair, strict=False):
            if isinstance(declared, ex.Expr) and declared.op == "size":
                sizes.setdefault(declared, actual)
    callee = callee.with_sizes({size: value for size, value in sizes.items() if size != value})
    if used := {g.name for g in callee.indices}:
        callee = callee.with_indices({own.name: g for own, g in arrays if own.name in used})
    return callee.with_inputs({own.name: given for own, given in tensors})
