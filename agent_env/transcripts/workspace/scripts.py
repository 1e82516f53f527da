"""Follows the Python one-offs with which agents edit: read a file, replace some text, and write it back."""

import ast
import re
from typing import Any, NamedTuple

from agent_env.syntax import tree_of
from agent_env.transcripts.blocks import DEFINES_MODEL
from agent_env.transcripts.workspace.files import MAX_CHARS, CannotFollow, Files

WRITES = re.compile(r"""\.write(?:_text|_bytes|lines)?\(|open\([^()\n]*['"][wa]b?['"]|shutil\.|os\.re(?:name|place)""")
FILE_NAME = re.compile(r"[\w./-]+\.\w{1,4}")
TEXT_METHODS = ("replace", "index", "find", "rindex", "rfind", "count", "strip", "lstrip", "rstrip")
MAX_STEPS = 10_000


class _Handle(NamedTuple):
    path: str


class _Stopped(Exception):
    """The script raised here, so the rest of it never ran."""


def follow_script(files: Files, script: str, certain: bool) -> None:
    """Where that takes more than handling text, each file that the script names is no longer known."""
    if not WRITES.search(script) or not (tree := tree_of(script)):
        return
    try:
        if not certain:
            raise CannotFollow
        _Reader(files).follow(tree.body)
    except _Stopped:
        pass
    except (CannotFollow, TypeError, RecursionError):
        for name in _names_written(tree):
            files.lose(
                name, "a script that can't be followed", name.endswith(".py") and bool(DEFINES_MODEL.search(script))
            )


def _names_written(tree: ast.Module) -> set[str]:
    """Where a target is not spelt out, it may be any file that the script names."""
    targets: list[ast.expr] = []
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        name = ast.unparse(call.func)
        modes = [*call.args[1:2], *(each.value for each in call.keywords if each.arg == "mode")]
        if name == "open" and any(getattr(mode, "value", None) not in ("r", "rb") for mode in modes):
            targets += call.args[:1]
        elif name.endswith((".write_text", ".write_bytes", ".open")) or name.startswith(("shutil.", "os.re")):
            targets.append(call)
    nodes = targets if all(isinstance(each, ast.Constant) for each in targets) else list(ast.walk(tree))
    texts = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    return {text for text in texts if len(text) < 500 and FILE_NAME.fullmatch(text)}


class _Reader:
    def __init__(self, files: Files) -> None:
        self._files, self._names, self._steps = files, dict[str, Any](), 0

    def follow(self, body: list[ast.stmt]) -> None:
        for statement in body:
            match statement:
                case ast.Import() | ast.ImportFrom() | ast.Pass() | ast.Expr(ast.Call(ast.Name("print"))):
                    pass
                case ast.Expr(value):
                    self._value(value)
                case ast.Assign([target], value):
                    self._bind(target, self._value(value))
                case ast.AugAssign(ast.Name() as target, ast.Add() as operator, value):
                    self._bind(target, self._value(ast.BinOp(target, operator, value)))
                case ast.Assert(test):
                    if not self._value(test):
                        raise _Stopped
                case ast.Raise():
                    raise _Stopped
                case ast.If(test, then, otherwise):
                    self.follow(then if self._value(test) else otherwise)
                case ast.For(target, items, inner, []):
                    for item in self._value(items):
                        self._bind(target, item)
                        self.follow(inner)
                case ast.With([ast.withitem(opened, ast.Name() as target)], inner):
                    self._bind(target, self._value(opened))
                    self.follow(inner)
                case _:
                    raise CannotFollow

    def _bind(self, target: ast.expr, value: Any) -> None:
        self._steps += 1
        if isinstance(target, ast.Tuple) and isinstance(value, list) and len(value) == len(target.elts):
            for part, each in zip(target.elts, value, strict=True):
                self._bind(part, each)
        elif isinstance(target, ast.Name) and self._steps < MAX_STEPS:
            self._names[target.id] = value
        else:
            raise CannotFollow

    def _value(self, node: ast.expr | None) -> Any:
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in self._names:
                return self._names[name]
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item) for item in items]
            case ast.UnaryOp(ast.Not(), operand):
                return not self._value(operand)
            case ast.BinOp(left, ast.Add(), right):
                total = self._value(left) + self._value(right)
                if isinstance(total, int) or len(total) <= MAX_CHARS:
                    return total
            case ast.Subscript(whole, ast.Slice(start, end, None)):
                return self._value(whole)[self._value(start) : self._value(end)]
            case ast.Compare(left, [ast.In() | ast.NotIn() as operator], [right]):
                return (self._value(left) in self._value(right)) == isinstance(operator, ast.In)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as operator], [right]):
                return (self._value(left) == self._value(right)) == isinstance(operator, ast.Eq)
            case ast.Call(function, arguments, keywords) if all(each.arg == "encoding" for each in keywords):
                return self._call(function, [self._value(each) for each in arguments])
        raise CannotFollow

    def _call(self, function: ast.expr, arguments: list[Any]) -> Any:
        match ast.unparse(function), arguments:
            case "open" | "Path" | "pathlib.Path", [str(path) | _Handle(path), *mode] if mode in (
                [],
                ["r"],
                ["w"],
                ["a"],
            ):
                if mode == ["w"]:
                    self._files.write(path, "")
                return _Handle(path)
            case "len", [str(text)]:
                return len(text)
        if not isinstance(function, ast.Attribute):
            raise CannotFollow
        match self._value(function.value), function.attr, arguments:
            case _Handle(path), "read" | "read_text", []:
                return self._files.read(path)
            case _Handle(path), "write" | "write_text" as method, [str(text)]:
                return self._files.write(path, (self._files.read(path) if method == "write" else "") + text)
            case _Handle(), "close", []:
                return None
            case str(text), "replace", [str(old), str(new), *_] if text.count(old) * len(new) > MAX_CHARS:
                raise CannotFollow
            case str(text), method, _ if method in TEXT_METHODS:
                try:
                    return getattr(text, method)(*arguments)
                except (ValueError, OverflowError):
                    raise _Stopped from None
        raise CannotFollow
