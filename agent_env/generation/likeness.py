"""Whether a task is a near copy of a benchmark's, by the operators that each one's code names. Pure."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from agent_env.syntax import tree_of
from agent_env.tasks.fingerprints import INPUT_MAKERS

# Of the operators that either has, the share that both have. A task of two with one more added is still a copy.
NEAR = 2 / 3
# They move or make data, and say nothing of what is computed.
IDLE = re.compile(
    "init|super|forward|parameter|registerbuffer|sequential|modulelist|range|len|int|tensor|size|numel|item|append"
    "|float|half|bfloat|double|long|to|type(as)?|contiguous|clone|detach|copy|view(as)?|reshape|(un)?flatten"
    "|(un)?squeeze|transpose|permute|t|expand(as)?|(new)?(zeros|ones|empty|full|randn?)(like)?|arange"
)
SYNONYMS = {
    "matmul": ("linear", "mm", "bmm", "einsum", "addmm"),
    "silu": ("swish",),
    "max": ("amax", "maximum"),
    "min": ("amin", "minimum"),
    "clamp": ("clip", "hardtanh"),
    "pow": ("square",),
    "sqrt": ("rsqrt",),
    "arithmetic": ("add", "sub", "subtract", "mul", "multiply", "div", "divide"),
}
CANONICAL = {other: name for name, others in SYNONYMS.items() for other in others}

Operators = frozenset[tuple[str, int]]


class Benchmark:
    def __init__(self, sources: Iterable[str]) -> None:
        self._tasks = set(filter(None, map(operators_of, sources)))

    def has_near_copy_of(self, source: str) -> bool:
        own = operators_of(source) if self._tasks else frozenset()
        return any(len(own & other) >= NEAR * len(own | other) for other in self._tasks if not own.isdisjoint(other))


def operators_of(source: str) -> Operators:
    """Numbered, so that sets count repeats. `nn.GELU()`, `F.gelu(x)` and `x.gelu()` are one, as is all of `+-*/`."""
    tree = tree_of(source)
    definitions = [each for each in (tree.body if tree else ()) if isinstance(each, ast.ClassDef | ast.FunctionDef)]
    names = Counter(name for each in definitions if each.name not in INPUT_MAKERS for name in _names_in(each))
    names["arithmetic"] = min(1, names["arithmetic"])
    return frozenset((name, number) for name, count in names.items() for number in range(count))


def _names_in(definition: ast.AST) -> Iterator[str]:
    for node in ast.walk(definition):
        match node:
            case ast.Call(ast.Attribute(ast.Name("self"))):
                pass  # a layer counts where it is made
            case ast.Call(ast.Attribute(attr=name) | ast.Name(name)):
                name = re.sub(r"_|\dd$|\d+$", "", name.lower())
                if not IDLE.fullmatch(name):
                    yield CANONICAL.get(name, name)
            case ast.BinOp(op=op) | ast.AugAssign(op=op) if not isinstance(op, ast.FloorDiv):
                yield "matmul" if isinstance(op, ast.MatMult) else "arithmetic"
