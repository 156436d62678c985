"""Names and formulas in exported C."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from layoutir.arith import expr as ex
from layoutir.arith.expr import Expr, IntLike
from layoutir.ir.chain import Chain
from layoutir.runtime.arrangement import Arrangement

_FUNCTIONS = {"//": "div", "%": "mod", "ceildiv": "ceildiv", "min": "min", "max": "max"}
_JUNCTIONS = {"and": "&&", "or": "||"}

# Python's meanings, and no trap on 0.
HELPERS = """\
static inline int64_t lir_div(int64_t a, int64_t b) {
  return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
}
static inline int64_t lir_mod(int64_t a, int64_t b) { return a - lir_div(a, b) * b; }
static inline int64_t lir_ceildiv(int64_t a, int64_t b) { return -lir_div(-a, b); }
static inline int64_t lir_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t lir_max(int64_t a, int64_t b) { return a > b ? a : b; }
"""


def identifier(kind: str, name: str) -> str:
    """A user's name as plain ASCII, apart from every other name and from C's own words."""
    if "." in name:
        # One of our own, such as `src.address`.
        return name.replace(".", "_")
    plain = name.isascii() and name.isidentifier()
    return f"{kind}_{name}" if plain else f"{kind}x_{name.encode().hex()}"


def sources(chain: Chain) -> list[str]:
    """The pointer to each input."""
    return [f"src{number or ''}" for number in range(len(chain.inputs))]


def parameters(arrangement: Arrangement, size_type: str) -> list[str]:
    return [
        *(f"const void *{name}" for name in sources(arrangement.chain)),
        *(f"const int64_t *{identifier('index', g.name)}" for g in arrangement.tables.placeholders),
        "void *dst",
        *(f"{size_type} {identifier('size', size.leaf)}" for size in arrangement.parameters),
    ]


def summary(chain: Chain) -> str:
    """For a comment."""
    text = chain.types_text("->")
    return text.encode("ascii", "replace").decode()


def definitions(roots: Mapping[str, Expr]) -> list[str]:
    """Statements that give each name its value, and compute what is used twice only once."""
    nodes = dict.fromkeys(ex.walk(*roots.values()))
    uses = Counter(arg for node in nodes for arg in node.args)
    named, lines = dict[Expr, str](), list[str]()
    for node in (x for x in nodes if x.args and uses[x] > 1):
        lines.append(f"const int64_t t{len(named)} = {formula(node, named)};")
        named[node] = f"t{len(named)}"
    return [*lines, *(f"int64_t {name} = {formula(x, named)};" for name, x in roots.items())]


def formula(root: IntLike, named: Mapping[Expr, str] | None = None) -> str:
    def visit(node: Expr, args: list[str]) -> str:
        if named and node in named:
            return named[node]
        if node.op in ("const", "bool"):
            return f"INT64_C({int(node.leaf)})" if node.leaf >= 0 else f"(-INT64_C({-node.leaf}))"
        if not args:
            return identifier("size", node.leaf)
        if node.op in _FUNCTIONS:
            return f"lir_{_FUNCTIONS[node.op]}({', '.join(args)})"
        return "(" + f" {_JUNCTIONS.get(node.op, node.op)} ".join(args) + ")"

    return ex.fold([ex.as_expr(root)], visit)[0]
