"""Every rule in the prover's tables has its own proof, and the proofs catch planted faults.

Each rule is applied by itself. Linear instances are proved by z3 for unbounded operands, through a
translation that shares nothing with layoutir's. All instances are checked on every small value.
"""

import ast
import itertools
import runpy
from pathlib import Path

import pytest
import z3

import layoutir as lir
from layoutir.arith import expr as ex
from layoutir.arith.expr.reader import read_predicate
from layoutir.arith.normal import conditions, rules
from layoutir.arith.normal import sums as po
from layoutir.arith.normal.conditions import assume, normal_test
from layoutir.arith.normal.scope import Scope
from layoutir.ir.grain import Grain
from layoutir.simplify.prove import cancelling_pairs
from tests.support import oracle
from tests.support.oracle import value_of

# x and y are any integers; the others have the ranges that `KNOWN` states.
KNOWN = "4 <= p and p < 8 and 0 <= u and 0 <= r and r < 4 and 0 <= s and s < 2 and 0 <= k and k < m"
SMALL = {
    "x": range(-9, 14),
    "y": range(-3, 5),
    "u": range(40),
    "p": range(4, 8),
    "r": range(4),
    "s": range(2),
    "k": range(4),
    "m": range(1, 5),
    "n": range(1, 4),
}

NUMERATORS = [
    *(
        "r",
        "r + 1",
        "r + 5",
        "r - 4",
        "r - 1",
        "x",
        "x + 9",
        "-x",
        "5 - x - y",
        "8*x + y",
        "4*x + r",
        "4*x + r + 1",
    ),
    *(
        "4*x + p",
        "9*p",
        "4*x + r + 5",
        "2*x + s",
        "2*x + r",
        "12*x + 4*y - r + 3",
        "9*r + s",
        "7*r + 3",
        "9*r + 4*s + 2",
        "x // 3",
        "x // 3 + y",
    ),
    *(
        "2*(x // 3) + 1",
        "x % 24",
        "x % 12",
        "x % 6",
        "2*(x % 12) + y",
        "3*(x % 4) + y",
        "x % 24 + y",
    ),
]
SYMBOLIC_NUMERATORS = [
    "k",
    "k + 1",
    "k - m",
    "m*x + k",
    "m*x + k + 1",
    "m*n*x + y",
    "-x",
    "x // n",
    "x % (m*n)",
    "x % m + y",
    "(m*n + m)*x + k",
]
BIT_OPERANDS = [
    "r",
    "s",
    "4*x",
    "2*x",
    "u",
    "x",
    "8*s",
    "4*r",
    "2*s + 8*r",
    "4*s + 1",
    "x ^ r",
    "r ^ 5",
    "x ^ y",
    "3",
    "22",
    "-7",
    "0",
]
OPERANDS = {
    "//": [
        *itertools.product(NUMERATORS, ["4", "8", "3"]),
        *itertools.product(SYMBOLIC_NUMERATORS, ["m", "m*n", "m*n + m"]),
    ],
    "min": list(
        itertools.product(["r", "x", "x + r", "3", "2", "k", "m", "m - 1", "x + 1"], repeat=2)
    ),
    "^": list(itertools.product(BIT_OPERANDS, repeat=2)),
}
OPERANDS |= {"%": OPERANDS["//"], "max": OPERANDS["min"], "&": OPERANDS["^"], "|": OPERANDS["^"]}
SUMS = [
    *(
        "x % 4 + 4*(x // 4)",
        "3*(x % 4) + 12*(x // 4) + y",
        "x - 4*(x // 4)",
        "x - x % 4",
        "x % 4 + 8*(x // 4)",
    ),
    *(
        "x % 4 + 4*(x // 4 % 3)",
        "x % 4 - 4*(x // 4 % 3)",
        "x % 4 + 4*(y // 4 % 3)",
        "x + x // 7",
        "2*x - 3*(x % 4)",
    ),
    *(
        "x % 12 - x % 4",
        "2*(x % 12) + x % 3",
        "x % 12 + x % 5",
        "x % 12 + y % 4",
        "x % m + m*(x // m)",
    ),
    *("n*(x % m) + m*n*(x // m)", "x % m + m*(x // m % n)", "x + x // m", "x % (m*n) - x % m"),
]
TESTED = [
    *("(x + 6) % 7 - 6", "(x - 1) % m - m + 1", "(x + 6) % 7 - 13", "3 - (x + 3) % 4"),
    *(
        "r",
        "r - 1",
        "r - 3",
        "r - 4",
        "-r",
        "-r - 1",
        "3 - r",
        "u + 1",
        "x",
        "4*x + 6",
        "4*x - 6",
        "6 - 4*x",
        "4*x - 8",
        "2*x + 4*y + 1",
    ),
    *(
        "x // 3 - 2",
        "2 - x // 3",
        "x // m - n",
        "n - x // m",
        "m - k",
        "m - k - 2",
        "m*n - m",
        "m*n - 2*m - n + 2",
        "0",
        "2",
    ),
]


def read(text):
    return read_predicate(f"lambda x, y, p, u, r, s, k: {text}")[1]


def scope_and_sums(*texts):
    """The operands as written, so that a rule meets what the normal form would have removed."""
    scope = Scope(least_size=1)
    assume(scope, normal_test(scope, read(KNOWN)))

    def visit(node, args):
        if not args:
            return po.constant(node.leaf) if node.op == "const" else po.variable(node)
        return ex.ARITHMETIC[node.op](*args) if node.op in "+-*" else po.opaque(node.op, *args)

    return scope, *ex.fold([read(f"({text}) > limit").args[0] for text in texts], visit)


def instances(tables):
    """(rule, what it was given, what it made of that), as text, wherever a rule applies."""
    for op, table in tables.get("RULES", {}).items():
        for (a, b), rule in itertools.product(OPERANDS[op], table):
            scope, x, y = scope_and_sums(a, b)
            if (x.terms or y.terms) and (result := rule(scope, x, y)) is not None:
                yield rule, f"{op}({a}, {b})" if op.isalpha() else f"({a}) {op} ({b})", str(result)
    for text, rule in itertools.product(SUMS, tables.get("SUM_RULES", ())):
        if (result := rule(*scope_and_sums(text))) is not None:
            yield rule, text, str(result)
    for op, table in tables.get("TEST_RULES", {}).items():
        for text in TESTED:
            for rule in table:
                scope, x = scope_and_sums(text)
                if (x.terms or rule is table[0]) and (result := rule(scope, x)) is not None:
                    yield rule, f"{text} {op} 0", str(result.to_expr())


def names_in(*texts):
    found = {n.id for text in texts for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Name)}
    return [name for name in SMALL if name in found or (name == "m" and "k" in found)]


def agree_on_small_values(before, after):
    names = names_in(before, after)
    points = (dict(zip(names, v, strict=True)) for v in itertools.product(*map(SMALL.get, names)))
    return all(
        value_of(before, p) == value_of(after, p) for p in points if p.get("k", 0) < p.get("m", 1)
    )


def to_z3(node):
    """For positive constant divisors, z3's division is Python's."""
    match node:
        case ast.Constant(value=value):
            return z3.BoolVal(value) if isinstance(value, bool) else z3.IntVal(value)
        case ast.Name(id=name):
            return z3.Int(name)
        case ast.UnaryOp():
            return -to_z3(node.operand)
        case ast.BoolOp():
            return (z3.And if isinstance(node.op, ast.And) else z3.Or)(*map(to_z3, node.values))
        case ast.Call(func=ast.Name(id=name), args=[a, b]):
            a, b = to_z3(a), to_z3(b)
            return z3.If(a < b if name == "min" else a > b, a, b)
        case ast.Compare(left=a, ops=[op], comparators=[b]) | ast.BinOp(left=a, op=op, right=b):
            a, b = to_z3(a), to_z3(b)
            return a / b if isinstance(op, ast.FloorDiv) else oracle.OPERATORS[type(op)](a, b)


def is_linear(before, after):
    text = before + after
    return not any(op in text for op in "^&|") and (
        "m" not in names_in(before, after) or text.startswith(("min", "max"))
    )


def proved_by_z3(before, after):
    known, a, b = (to_z3(ast.parse(text, mode="eval").body) for text in (KNOWN, before, after))
    solver = z3.SimpleSolver()
    solver.add(known, a != b)
    return solver.check() == z3.unsat


def rules_of(tables):
    grouped = [*tables["RULES"].values(), tables["SUM_RULES"], *tables["TEST_RULES"].values()]
    return list(dict.fromkeys(rule for table in grouped for rule in table))


TABLES = {**vars(conditions), **vars(rules)}


@pytest.fixture(scope="module")
def all_instances():
    return list(instances(TABLES))


@pytest.mark.parametrize("rule", rules_of(TABLES), ids=lambda rule: rule.__name__)
def test_each_rule_of_the_normal_form(rule, all_instances):
    own = [texts for used, *texts in all_instances if used is rule]
    assert len(own) >= 2, "give this rule operands that it applies to"
    for before, after in own:
        assert agree_on_small_values(before, after), (before, after)
        assert not is_linear(before, after) or proved_by_z3(before, after), (before, after)


def planted(module, old, new, folder):
    """The module's tables, with one fault in their source."""
    text = Path(module.__file__).read_text()
    assert old in text, "this fault no longer fits the source; plant another"
    path = folder / "faulty.py"
    path.write_text(text.replace(old, new, 1))
    return runpy.run_path(str(path))


@pytest.mark.parametrize(
    ("module", "old", "new"),
    [
        (rules, "low // d.const == high // d.const", "low // d.const == (high - 1) // d.const"),
        (rules, "scope.is_below(x - d * q, d)", "scope.is_below(x - d * q, d + 1)"),
        (rules, "high + carry, low - g * carry", "high, low - g * carry"),
        (rules, "else whole + carry", "else whole"),
        (rules, "q + scope.div(r, d)", "q + scope.div(r + 1, d)"),
        (rules, "-scope.div(-x - 1, d) - 1", "-scope.div(-x, d)"),
        (rules, "y + a * (x - of_atom(atom))", "y + (x - of_atom(atom))"),
        (rules, "e = m.divided_by(d)", "e = m.split(d)[0] if m.split(d)[0] != ZERO else None"),
        (rules, "g * scope.mod(high, e) + low", "scope.mod(high, e) + low"),
        (rules, "(c * atom.args[1]).divided_by(d) is not None", "True"),
        (rules, "d - 1 - scope.mod(-x - 1, d)", "d - scope.mod(-x, d)"),
        (rules, "a if scope.is_nonnegative(b - a)", "a if scope.is_nonnegative(b - a + 1)"),
        (rules, "width <= _low_zeros(high)", "width <= _low_zeros(high) + 1"),
        (rules, "or overlap(left, right)", "or False"),
        (rules, "x - total if mask.const < 0", "total if mask.const < 0"),
        (rules, "a + b - common", "a + b"),
        (rules, "operands.count(x) % 2", "operands.count(x)"),
        (rules, "changed * unit + scope.mod(x, unit)", "changed * unit"),
        (rules, "x + multiple * (y - other)", "x + multiple * (y - other + 1)"),
        (rules, "scope.mod(y, m * e) - of_atom(low)", "scope.mod(y, m + e) - of_atom(low)"),
        (rules, "+ scope.mod(y, m) - y) * times", "- y) * times"),
        (rules, "if y == z else None", "if True else None"),
        (conditions, "NEVER if scope.is_positive(-x)", "NEVER if scope.is_nonnegative(-x)"),
        (conditions, "x.split(constant(x.content()))[0]", "-(-x).split(constant(x.content()))[0]"),
        (conditions, "(rest + 1) * d - 1 - y", "(rest + 1) * d - y"),
        (conditions, "x.const % x.content() or", "x.const or"),
        (conditions, "if scope.is_positive(f) or scope.is_positive(-f)", "if True"),
        (
            conditions,
            "[at_least_zero(scope, x), at_least_zero(scope, -x)]",
            "[at_least_zero(scope, x)]",
        ),
        (conditions, " and scope.is_below(value, d)", ""),
        (conditions, "0 in scope.bounds(x)", "True"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.thinned(3)
def test_a_planted_fault_is_caught(module, old, new, tmp_path, all_instances):
    sound = {(before, after) for _, before, after in all_instances}
    changed = (
        texts
        for _, *texts in instances(planted(module, old, new, tmp_path))
        if tuple(texts) not in sound
    )
    assert not all(agree_on_small_values(*texts) for texts in changed)


def small_pairs():
    """Every pair from a small set of calls, with whether it is the identity by brute force."""
    maps = ["lambda i: [i // 2, i % 2]", "lambda i: [i % 2, i // 2]"]
    orders = list(itertools.permutations(range(3)))
    found = [((2, 2, 2), ("transpose", a), ("transpose", b)) for a in orders for b in orders]
    found += [((2, 3), ("reshape", (6,)), ("reshape", shape)) for shape in ((2, 3), (3, 2))]
    for low, gap, start, size in itertools.product((0, 1), (0, 1), (0, 1), (1, 2)):
        found.append(((2,), ("pad", [(low, 1, gap)]), ("crop", [start], [size])))
    for a, b, n, x, y in itertools.product(maps, maps, (3, 4), (0, None), (0, 1, lir.undef)):
        found.append(((n,), ("transform_layout", a, 0), ("inv_transform_layout", b, (n,), x)))
        found.append(((2, 2), ("inv_transform_layout", a, (n,), x), ("transform_layout", b, y)))
    for shape, *calls in found:
        try:
            is_identity = oracle.differing_cells(shape, calls, []) == []
        except oracle.Vacuous:
            continue
        chain = oracle.build(shape, calls)
        yield chain.ops, is_identity
        if len(on_pieces := Grain(16).split(chain).ops) == 2:
            yield on_pieces, is_identity


@pytest.mark.parametrize("cancels", cancelling_pairs.PLAIN_PAIRS, ids=lambda rule: rule.__name__)
def test_each_plain_pair(cancels):
    accepted = [is_identity for ops, is_identity in small_pairs() if cancels(*ops)]
    assert accepted and all(accepted)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("return a.placement == b.placement", "return True"),
        ("a.promise == b.pad_value", "True"),
        ("(low, gap) == (start, 0)", "low == start"),
        ("and b.slice_sizes == a.input_shape", ""),
        ("and a.input_shape == b.output_shape", ""),
        ("a.axes[axis] == position", "a.axes[position] == axis"),
    ],
)
def test_a_planted_fault_in_a_pair_is_caught(old, new, tmp_path):
    table = planted(cancelling_pairs, old, new, tmp_path)["PLAIN_PAIRS"]
    assert any(
        cancels(*ops) and not is_identity for ops, is_identity in small_pairs() for cancels in table
    )
