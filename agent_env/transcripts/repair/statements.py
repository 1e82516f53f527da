"""What a logical line does, as far as that bears on where it can stand."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

from agent_env.syntax import parse, tree_of
from agent_env.transcripts.repair.lines import Line

KEYWORD = re.compile(r"(?:async\s+)?(if|elif|else|for|while|try|except|finally|with|def|class|match|case)\b")
# What a clause needs before and after it, to parse alone.
BEFORE = {
    "elif": "if 0: pass\n",
    "else": "if 0: pass\n",
    "except": "try: pass\n",
    "finally": "try: pass\n",
    "case": "match 0:\n ",
}
AFTER = {"try": "\nfinally: pass"}
METHOD_DECORATOR = re.compile(r"@\s*(staticmethod|classmethod|property)\b")
SHORT = 120
OWNERS = ("self", "cls", "ModelNew")
EXITS: dict[type[ast.AST], str] = {
    ast.Return: "return",
    ast.Raise: "raise",
    ast.Break: "break",
    ast.Continue: "break",
    ast.Pass: "pass",
}


@dataclass(frozen=True)
class Statement:
    kind: str
    """The keyword of a header. Else `return`, `raise`, `break` (which covers `continue`), `pass` or `plain`."""
    reads: frozenset[str] = frozenset()
    binds: frozenset[str] = frozenset()
    attributes: frozenset[str] = frozenset()
    """Those that it reads of its own class or instance."""
    declares_global: frozenset[str] = frozenset()
    parameters: frozenset[str] = frozenset()
    opens: bool = False
    inline: "Statement | None" = None
    """The body, where it follows the colon on the same line."""
    is_method: bool = False
    is_main_guard: bool = False
    returns_value: bool = False
    needs_function: bool = False


def statement_of(line: Line, decorators: Iterable[Line] = ()) -> Statement:
    """Raises SyntaxError if the line is wrong wherever it stands."""
    above = "".join(f"{decorator.text}\n" for decorator in decorators)
    return (_remembered if len(above + line.text) <= SHORT else _statement)(above, line.text)


def _statement(decorators: str, text: str) -> Statement:
    keyword = KEYWORD.match(text)
    if keyword and (header := _header(keyword[1], decorators + text)):
        return replace(header, is_method=header.is_method or bool(METHOD_DECORATOR.search(decorators)))
    return _simple(parse(decorators + text).body)


# Most short lines, such as imports and `super().__init__()`, are the same in every submission.
_remembered = lru_cache(maxsize=1024)(_statement)


def _header(kind: str, text: str) -> Statement | None:
    before, after = BEFORE.get(kind, ""), AFTER.get(kind, "")
    tree = tree_of(f"{before}{text}\n  {'case _: ' if kind == 'match' else ''}pass{after}")
    on_one_line = tree is None
    if not (tree := tree or tree_of(before + text + after)) or not hasattr(tree.body[0], _field_of_body(kind)):
        return None  # `match` and `case` are names too
    node, body = _clause(kind, tree.body[0])
    parts = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt | ast.match_case)]
    header = replace(_effects(parts), kind=kind, opens=True, inline=_simple(body) if on_one_line else None)
    if name := getattr(node, "name", None):
        header = replace(header, binds=frozenset({name}))
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        names = [part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)]
        return replace(header, parameters=frozenset(names), is_method=names[:1] in (["self"], ["cls"]))
    return replace(header, is_main_guard=kind == "if" and "__name__" in header.reads and "__main__" in text)


def _field_of_body(kind: str) -> str:
    return "cases" if kind in ("match", "case") else "body"


def _clause(kind: str, whole: ast.stmt) -> tuple[ast.AST, list[ast.stmt]]:
    """The node and the body of the clause itself, out of the statement that was built around it."""
    node: ast.AST = whole
    if field := {"elif": "orelse", "except": "handlers", "case": "cases"}.get(kind):
        node = getattr(whole, field)[0]
    return node, getattr(node, {"else": "orelse", "finally": "finalbody"}.get(kind, "body"), [])


def _simple(body: list[ast.stmt]) -> Statement:
    last = body[-1] if body else ast.Pass()
    effects = _effects(body)
    return replace(
        effects,
        kind=EXITS.get(type(last), "plain"),
        returns_value=isinstance(last, ast.Return) and last.value is not None,
        needs_function=effects.needs_function or isinstance(last, ast.Return),
    )


def _effects(parts: Iterable[ast.AST]) -> Statement:
    reads, binds, private, attributes, declared = (set[str]() for _ in range(5))
    needs_function = False
    for node in (node for part in parts for node in ast.walk(part)):
        match node:
            case ast.Name(id=name, ctx=ctx):
                (binds if isinstance(ctx, ast.Store) else reads).add(name)
            case ast.Attribute(value=ast.Name(id=owner), attr=name, ctx=ast.Load()) if owner in OWNERS:
                attributes.add(name)
            case ast.AugAssign(target=ast.Name(id=name)):
                reads.add(name)
            case ast.alias(name=name, asname=alias):
                binds.add(alias or name.partition(".")[0])
            case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
                binds.add(name)
            case ast.comprehension(target=inner) | ast.Lambda(args=inner):
                private.update(getattr(each, "id", None) or getattr(each, "arg", "") for each in ast.walk(inner))
            case ast.Global(names=names):
                declared.update(names)
                needs_function = True
            case ast.Yield() | ast.YieldFrom() | ast.Await() | ast.Nonlocal():
                needs_function = True
    return Statement(
        "plain",
        reads=frozenset(reads - private),
        binds=frozenset(binds - private),
        attributes=frozenset(attributes),
        declares_global=frozenset(declared),
        needs_function=needs_function,
    )
