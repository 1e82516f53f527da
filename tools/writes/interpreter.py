"""Follows Python's syntax tree with what is known of each value, and notes the inputs that are surely written to.

A loop is taken to run at least once. A write that hangs on a condition which can't be decided is not noted.
"""

import ast
import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from agent_env.syntax import imported_names
from agent_env.tools.writes import library
from agent_env.tools.writes.values import (
    LITERALS,
    NUMBER,
    UNKNOWN,
    Arguments,
    Class,
    Fields,
    Function,
    Input,
    Items,
    Layer,
    Library,
    Path,
    Scope,
    Tensor,
    Value,
    content_of,
    either,
    indexed,
    is_number,
    iterated,
    step_to,
    truth,
    within,
)

MAX_STEPS, MAX_DEPTH = 100_000, 16
COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
Exit = Literal["return", "raise", "loop"] | None


class TooLong(Exception):
    pass


class IsGenerator(Exception):
    """Calling one runs nothing."""


@dataclass
class Frame:
    scope: Scope
    returned: list[Value] = field(default_factory=list)


class Interpreter:
    def __init__(self, training: Value) -> None:
        self.written: list[Path] = []
        self._training = training
        self._frames = [Frame(ChainMap({"__name__": "task"}))]
        self._steps = 0
        self._sure = True
        """Whether every call gets to this point."""
        self._branching = 0

    @property
    def scope(self) -> Scope:
        return self._frames[-1].scope

    @property
    def _certain(self) -> bool:
        """Containers are not copied for each way of a branch, so a change to one is only a possibility there."""
        return self._sure and not self._branching

    def write(self, value: Value) -> None:
        if isinstance(value, Input) and self._sure:
            self.written.append(value.path)

    def _spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TooLong

    # Statements.

    def run(self, body: Sequence[ast.stmt]) -> Exit:
        return next(filter(None, map(self._statement, body)), None)

    def _statement(self, node: ast.stmt) -> Exit:
        self._spend()
        match node:
            case ast.Expr(value):
                self._value(value)
            case ast.Assign(targets, value):
                result = self._value(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, _, value) if value:
                self._assign(target, self._value(value))
            case ast.AugAssign(target, _, value):
                self._augment(target, self._value(target), self._value(value))
            case ast.If(test, body, orelse):
                return self._branch(truth(self._value(test)), lambda: self.run(body), lambda: self.run(orelse))
            case ast.For(target, over, body):
                return self._loop(iterated(self._value(over)), target, lambda: self.run(body))
            case ast.While(test, body):
                once = Items([UNKNOWN], exact=False)
                return self._branch(truth(self._value(test)), lambda: self._loop(once, None, lambda: self.run(body)))
            case ast.With(items, body):
                for each in items:
                    self._assign(each.optional_vars, UNKNOWN)
                return self.run(body)
            case ast.Try(body, handlers, orelse, last):
                ways = [[*body, *orelse], *(handler.body for handler in handlers)]
                return self._run_any(ways) or self.run(last)
            case ast.Return(value):
                self._frames[-1].returned.append(self._value(value))
                return "return"
            case ast.Raise():
                return "raise"
            case ast.Break() | ast.Continue():
                return "loop"
            case ast.Import() | ast.ImportFrom():
                self.scope.update({name: Library(full) for name, full in imported_names(node).items()})
            case ast.FunctionDef(name):
                self.scope[name] = Function(node, self.scope)
            case ast.ClassDef(name, bases, _, body):
                base = self._value(bases[0]) if bases else None
                with self._frame(self.scope.new_child()) as frame:
                    self.run(body)
                self.scope[name] = Class(dict(frame.scope.maps[0]), base, self.scope)
            case ast.Nonlocal(names) | ast.Global(names):
                for variables in self.scope.maps:
                    variables.update({name: UNKNOWN for name in names if name in variables})
            case ast.Match(_, cases):
                return self._run_any([*(case.body for case in cases), []])
        return None

    def _run_any(self, ways: list[list[ast.stmt]]) -> Exit:
        return self._branch(None if ways[1:] else True, lambda: self.run(ways[0]), lambda: self._run_any(ways[1:]))

    def _branch(
        self, test: bool | None, then: Callable[[], Exit], otherwise: Callable[[], Exit] = lambda: None
    ) -> Exit:
        """Where the test can't be decided, keeps what holds on both ways."""
        if test is not None:
            return then() if test else otherwise()
        variables, sure, start = self.scope.maps[0], self._sure, len(self.written)
        before, ways = dict(variables), []
        self._spend(len(before) // 8)
        self._branching += 1
        try:
            for way in (then, otherwise):
                self._sure = sure
                variables.clear()
                variables.update(before)
                if (exit := way()) != "raise":
                    ways.append((exit, dict(variables), self.written[start:], self._sure))
                del self.written[start:]
        finally:
            self._branching -= 1
            del self.written[start:]
        if not ways:
            return "raise"
        exits, scopes, writes, sures = zip(*ways, strict=True)
        on_both = set(writes[-1])
        self.written += [path for path in writes[0] if path in on_both]
        scopes = tuple(scope for exit, scope in zip(exits, scopes, strict=True) if exit != "return") or scopes
        variables.update(
            {name: either(*(each.get(name, UNKNOWN) for each in scopes)) for name in scopes[0] | scopes[-1]}
        )
        self._sure = all(sures) and len(set(exits)) == 1
        return None if None in exits else "loop" if "loop" in exits else "return"

    def _loop(self, over: Items, target: ast.expr | None, body: Callable[[], Exit]) -> Exit:
        sure, returns = self._sure, len(self._frames[-1].returned)

        def turn(item: Value) -> Exit:
            self._assign(target, item)
            return body()

        for item in over.items:
            # After a `break` that may have been taken, the remaining turns are only a possibility.
            if (exit := self._branch(self._sure or None, partial(turn, item))) == "loop":
                self._sure = False
            elif exit:
                return exit
        if not over.exact:
            # Later turns may leave other values behind than the first did.
            self._branch(None, lambda: turn(over.items[0]))
        self._sure = sure and returns == len(self._frames[-1].returned)
        return None

    def _assign(self, target: ast.expr | None, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.scope[name] = value
            case ast.Tuple(targets) | ast.List(targets):
                items, starred = iterated(value), any(isinstance(each, ast.Starred) for each in targets)
                by_index = isinstance(content_of(value), Items) and items.exact and not starred
                any_item = UNKNOWN if by_index else either(*items.items)
                for at, each in enumerate(targets):
                    self._spend()
                    self._assign(each, indexed(value, at) if by_index else any_item)
            case ast.Starred(rest):
                self._assign(rest, Items([value], exact=False))
            case ast.Subscript(owner, key):
                container, index = self._value(owner), self._value(key)
                self._store(container, index, step_to(content_of(container), index), value)
            case ast.Attribute(owner, name) if name not in library.TENSOR_PROPERTIES:
                holder = self._value(owner)
                self._store(holder, name, None if name in ("data", "real", "imag") else f".{name}", value)

    def _store(self, owner: Value, key: Value, step: str | None, value: Value) -> None:
        content = content_of(owner)
        if isinstance(owner, Input):
            if not (step and isinstance(content, Tensor)):
                self.write(within(owner, UNKNOWN, step))
            value = content_of(value)
        if isinstance(content, Fields) and isinstance(key, LITERALS):
            content.items[key] = value if self._certain else either(value, content.items.get(key, UNKNOWN))
        elif isinstance(content, Fields):
            content.items = {each: either(value, old) for each, old in content.items.items()} | {UNKNOWN: value}
        elif isinstance(content, Items):
            if self._certain and content.exact and type(key) is int and -len(content.items) <= key < len(content.items):
                content.items[key] = value
            else:
                content.items = [either(value, old) for old in content.items]

    def _augment(self, target: ast.expr, old: Value, operand: Value) -> None:
        content = content_of(old)
        # `position += 1` on something unknown may well be a Python number's.
        in_place = isinstance(content, Tensor) or (content is UNKNOWN and isinstance(content_of(operand), Tensor))
        if in_place or (isinstance(content, Items) and not content.is_tuple):
            self.write(old)
        self._assign(target, old if in_place else _arithmetic(old, operand))

    # Expressions.

    def _value(self, node: ast.expr | None) -> Value:
        content = content_of(value := self._evaluate(node))
        # Whatever is done with a container takes as long as the container is.
        self._spend(1 + (len(content.items) // 4 if isinstance(content, Items | Fields) else 0))
        return value

    def _evaluate(self, node: ast.expr | None) -> Value:
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value if isinstance(value, LITERALS) else UNKNOWN
            case ast.Name(name):
                return self.scope.get(name, Library(f"builtins.{name}"))
            case ast.Attribute(owner, name):
                return self.attribute(self._value(owner), name)
            case ast.Call():
                return self._call_node(node)
            case ast.Subscript(owner, key):
                return indexed(self._value(owner), self._value(key))
            case ast.Slice(lower, upper, step):
                return slice(self._value(lower), self._value(upper), self._value(step))
            case ast.Tuple(items) | ast.List(items):
                return replace(self._items(items), is_tuple=isinstance(node, ast.Tuple))
            case ast.Dict(keys, values):
                return Fields(
                    {_key(self._value(k) if k else UNKNOWN): self._value(v) for k, v in zip(keys, values, strict=True)}
                )
            case ast.BinOp(left, _, right):
                return _arithmetic(self._value(left), self._value(right))
            case ast.UnaryOp(op, operand):
                value = self._value(operand)
                if isinstance(op, ast.Not):
                    return UNKNOWN if truth(value) is None else not value
                return -value if type(value) is int and isinstance(op, ast.USub) else _arithmetic(value, NUMBER)
            case ast.Compare(left, [op], [right]):
                return _compare(self._value(left), op, self._value(right))
            case ast.BoolOp(op, [first, *rest]):
                value, goes_on = self._value(first), isinstance(op, ast.And)
                for each in rest:
                    if (known := truth(value)) is not None and known != goes_on:
                        break
                    value = self._choose(None if known is None else True, each, None)
                return value
            case ast.IfExp(test, body, orelse):
                return self._choose(truth(self._value(test)), body, orelse)
            case ast.NamedExpr(target, value):
                self._assign(target, result := self._value(value))
                return result
            case ast.Lambda():
                return Function(node, self.scope)
            case ast.ListComp(item, clauses) | ast.GeneratorExp(item, clauses):
                return self._comprehension(item, clauses)
            case ast.DictComp(key, value, clauses):
                pairs = self._comprehension(ast.Tuple([key, value]), clauses)
                return Fields(
                    {_key(indexed(each, 0)) if pairs.exact else UNKNOWN: indexed(each, 1) for each in pairs.items}
                )
            case ast.Yield() | ast.YieldFrom():
                raise IsGenerator
        return UNKNOWN

    def _choose(self, test: bool | None, one: ast.expr, other: ast.expr | None) -> Value:
        values: list[Value] = []
        self._branch(
            test,
            lambda: values.append(self._value(one)),
            lambda: values.append(self._value(other) if other else UNKNOWN),
        )
        return either(*values)

    def _items(self, nodes: Sequence[ast.expr]) -> Items:
        parts = [
            iterated(self._value(each.value)) if isinstance(each, ast.Starred) else Items([self._value(each)])
            for each in nodes
        ]
        return Items([item for part in parts for item in part.items], all(part.exact for part in parts))

    def _comprehension(self, item: ast.expr, clauses: list[ast.comprehension]) -> Items:
        result = Items([])

        def turn(at: int) -> Exit:
            if at == len(clauses):
                result.items.append(self._value(item))
                return None
            over, filtered = iterated(self._value(clauses[at].iter)), bool(clauses[at].ifs)
            result.exact &= over.exact and not filtered
            for each in over.items:
                self._assign(clauses[at].target, each)
                self._branch(None if filtered else True, lambda: turn(at + 1))
            return None

        with self._frame(self.scope.new_child()):
            turn(0)
        return result

    def attribute(self, owner: Value, name: str) -> Value:
        content = content_of(owner)
        if isinstance(owner, Library):
            return Library(f"{owner.name}.{name}")
        if isinstance(owner, Class):
            return self._member(owner, name, None)
        if not (isinstance(content, Fields) and content.of):
            return library.attribute_of(owner, name)
        if name in content.items:
            return within(owner, content.items[name], f".{name}") if isinstance(owner, Input) else content.items[name]
        member = self._member(content.of, name, owner)
        if isinstance(owner, Input) and not isinstance(member, Function | Input):
            # Such as a dataclass's field, whose default is not its value.
            return within(owner, UNKNOWN, f".{name}")
        return self._training if name == "training" else member

    def _member(self, of: Value, name: str, instance: Value) -> Value:
        owner = of
        while isinstance(owner, Class) and name not in owner.members:
            self._spend()
            owner = owner.base
        if not isinstance(owner, Class):
            is_apply = name == "apply" and owner == Library("torch.autograd.Function")
            forward = self._member(of, "forward", None) if is_apply else None
            return replace(forward, bound=(UNKNOWN,)) if isinstance(forward, Function) else UNKNOWN
        if not isinstance(member := owner.members[name], Function):
            return member
        kinds = {getattr(each, "id", "") for each in getattr(member.node, "decorator_list", ())}
        bound = () if "staticmethod" in kinds else (of,) if "classmethod" in kinds else (instance,) if instance else ()
        method = Function(member.node, owner.scope.new_child({"__class__": owner, "__self__": instance}), bound)
        return self.call(method, Arguments([])) if "property" in kinds else method

    # Calls.

    def _call_node(self, node: ast.Call) -> Value:
        owner, name = None, None
        match node.func:
            case ast.Attribute(ast.Call(ast.Name("super")), inherited):
                base = getattr(self.scope.get("__class__"), "base", None)
                callee = self._member(base, inherited, self.scope.get("__self__"))
            case ast.Attribute(value, attribute):
                owner = self._value(value)
                is_ours = isinstance(owner, Library | Class) or getattr(content_of(owner), "of", None)
                callee, name = (self.attribute(owner, attribute), None) if is_ours else (None, attribute)
            case _:
                callee = self._value(node.func)
        given = self._items(node.args)
        keywords = {each.arg or "**": self._value(each.value) for each in node.keywords}
        complete = keywords.pop("**", None) is None
        if not given.exact and callee != Library("torch.nn.Sequential"):
            # What follows a starred list of unknown length has no known position.
            known = next(at for at, each in enumerate(node.args) if isinstance(each, ast.Starred))
            given.items[known:], complete = [], False
        call = Arguments(given.items, keywords, complete)
        if name is None:
            return self.call(callee, call)
        if isinstance(content_of(owner), Items | Fields):
            return library.call_container_method(owner, name, call, self.write, self._certain)
        return library.call_method(owner, name, call, self.write)

    def call(self, callee: Value, call: Arguments) -> Value:
        self._spend()
        match callee:
            case Library(name):
                return library.call_library(name, call, self.write)
            case Function() if len(self._frames) < MAX_DEPTH:
                start = len(self.written)
                try:
                    return self._call_function(callee, call)
                except IsGenerator:
                    del self.written[start:]
            case Class():
                instance = Fields(of=callee)
                self.call(self._member(callee, "__init__", instance), call)
                return instance
            case Fields(of=Class() as of):
                method = self._member(of, "__call__", callee)
                return self.call(self._member(of, "forward", callee) if method is UNKNOWN else method, call)
            case Items(layers, sequential=True):
                for layer in layers:
                    call = Arguments([self.call(layer, call)])
                return call.given(0)
            case Layer(writes):
                self.write(call.given(0) if writes else None)
                return call.given(0)
        return UNKNOWN

    def _call_function(self, function: Function, call: Arguments) -> Value:
        node = function.node
        with self._frame(function.scope.new_child()) as frame:
            decorators = [self._value(getattr(each, "func", each)) for each in getattr(node, "decorator_list", ())]
            # One of the file's own may copy the arguments.
            if not all(isinstance(each, Library) for each in decorators):
                return UNKNOWN
            frame.scope.update(self._parameters(node.args, replace(call, args=[*function.bound, *call.args])))
            if isinstance(node, ast.Lambda):
                return self._value(node.body)
            if not self.run(node.body):
                frame.returned.append(None)
            return either(*frame.returned)

    def _parameters(self, signature: ast.arguments, call: Arguments) -> dict[str, Value]:
        positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
        by_keyword = [each.arg for each in signature.kwonlyargs]
        values: dict[str, Value] = dict.fromkeys([*positional, *by_keyword], UNKNOWN)
        self._spend(len(values))
        if call.complete:
            defaults = zip(reversed(positional), reversed(signature.defaults), strict=False)
            for name, default in (*defaults, *zip(by_keyword, signature.kw_defaults, strict=True)):
                values[name] = self._value(default)
        values |= {name: value for name, value in call.keywords.items() if name in values}
        values |= zip(positional, call.args, strict=False)
        if signature.vararg:
            values[signature.vararg.arg] = Items(call.args[len(positional) :]) if call.complete else UNKNOWN
        if signature.kwarg:
            values[signature.kwarg.arg] = UNKNOWN
        return values

    @contextmanager
    def _frame(self, scope: Scope) -> Iterator[Frame]:
        sure = self._sure
        self._frames.append(frame := Frame(scope))
        try:
            yield frame
        finally:
            self._frames.pop()
            self._sure = sure


def _key(value: Value) -> Value:
    return value if isinstance(value, LITERALS) else UNKNOWN


def _arithmetic(*operands: Value) -> Value:
    tensors = [content for each in operands if isinstance(content := content_of(each), Tensor)]
    if tensors:
        return Tensor(all(each.contiguous for each in tensors))
    return NUMBER if all(map(is_number, operands)) else UNKNOWN


def _compare(left: Value, op: ast.cmpop, right: Value) -> Value:
    if isinstance(op, ast.Is | ast.IsNot) and right is None and content_of(left) is not UNKNOWN:
        return (left is None) == isinstance(op, ast.Is)
    both_numbers = all(type(each) in (int, float) for each in (left, right))
    both_literals = isinstance(left, LITERALS) and isinstance(right, LITERALS)
    if type(op) in COMPARISONS and (both_numbers or (both_literals and isinstance(op, ast.Eq | ast.NotEq))):
        return COMPARISONS[type(op)](left, right)
    return UNKNOWN
