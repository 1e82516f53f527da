"""Whether a task is scored with TF32. Read from its syntax tree, so that the prompt and the worker agree. Pure."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from agent_env.syntax import imported_names, tree_of

CONSTANT = "ALLOW_TF32"
MENTION = re.compile("ALLOW_TF32|allow_tf32|fp32_precision|float32_matmul_precision")
# PyTorch's own switches, with the values that turn TF32 on.
SWITCHES: dict[str, tuple[object, ...]] = {"allow_tf32": (True,), "fp32_precision": ("tf32",)}
PRECISION_CALL, LOW_PRECISIONS = "torch.set_float32_matmul_precision", ("high", "medium")


class _Choice(NamedTuple):
    allowed: bool | None = None
    fault: str | None = None


def uses_tf32(source: str, option: bool) -> bool:
    """The task's own choice, or `option` where it makes none."""
    allowed = _choice_in(source).allowed
    return option if allowed is None else allowed


def tf32_fault(source: str) -> str | None:
    """Why the task's choice can't be read."""
    return _choice_in(source).fault


@lru_cache(maxsize=256)
def _choice_in(source: str) -> _Choice:
    if not MENTION.search(source) or not (tree := tree_of(source.removeprefix("\N{BYTE ORDER MARK}"))):
        return _Choice()
    literals = dict(_top_level_literals(tree))
    constants = {name.id: value for name, value in literals.items()}
    nodes = list(_nodes_that_run(tree, constants))
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store()) if name == CONSTANT and not isinstance(literals.get(node), bool):
                rule = "must be a literal True or False at the top level, since it is read without running the file"
                return _Choice(fault=f"{CONSTANT} on line {node.lineno} {rule}")
    declared = bool(constants[CONSTANT]) if CONSTANT in constants else None
    line = min(_lines_that_switch_on(nodes, constants), default=None)
    if line and declared is False:
        return _Choice(fault=f"it sets {CONSTANT} = False, but line {line} turns TF32 on. Remove one of the two")
    return _Choice(True if line else declared)


def _top_level_literals(tree: ast.Module) -> Iterator[tuple[ast.Name, object]]:
    for statement in tree.body:
        for target, value in _assignments(statement):
            if isinstance(target, ast.Name) and isinstance(value, ast.Constant):
                yield target, value.value


def _assignments(node: ast.AST) -> list[tuple[ast.expr, ast.expr | None]]:
    if isinstance(node, ast.AnnAssign):
        return [(node.target, node.value)]
    return [(target, node.value) for target in node.targets] if isinstance(node, ast.Assign) else []


def _nodes_that_run(tree: ast.Module, constants: dict[str, object]) -> Iterator[ast.AST]:
    pending: list[ast.AST] = [tree]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.If) and (_is_main_guard(node.test) or _literal(node.test, constants) is False):
            pending += node.orelse
        else:
            pending += ast.iter_child_nodes(node)


def _is_main_guard(test: ast.expr) -> bool:
    match test:
        case ast.Compare(left, [ast.Eq()], [right]):
            sides = {getattr(side, "id", None) or getattr(side, "value", None) for side in (left, right)}
            return sides == {"__name__", "__main__"}
    return False


def _lines_that_switch_on(nodes: list[ast.AST], constants: dict[str, object]) -> Iterator[int]:
    imports = [imported_names(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    names = {name: full for each in imports for name, full in each.items()}

    def turns_on(owner: ast.expr, switch: str | None, value: ast.expr | None) -> bool:
        is_on = _literal(value, constants) in SWITCHES.get(switch or "", ())
        return is_on and _full_name(owner, names).startswith("torch.backends")

    for node in nodes:
        for target, value in _assignments(node):
            if isinstance(target, ast.Attribute) and turns_on(target.value, target.attr, value):
                yield target.lineno
        if isinstance(node, ast.Call):
            given = [_literal(each, constants) for each in (*node.args, *(each.value for each in node.keywords))]
            lowers = any(each in LOW_PRECISIONS for each in given) and _full_name(node.func, names) == PRECISION_CALL
            # As in `with torch.backends.cudnn.flags(allow_tf32=True)`.
            if lowers or any(turns_on(node.func, each.arg, each.value) for each in node.keywords):
                yield node.lineno


def _literal(node: ast.expr | None, constants: dict[str, object]) -> object:
    if isinstance(node, ast.Name):
        return constants.get(node.id)
    return node.value if isinstance(node, ast.Constant) else None


def _full_name(node: ast.expr, names: dict[str, str]) -> str:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([names.get(node.id, node.id), *reversed(parts)]) if isinstance(node, ast.Name) else ""
