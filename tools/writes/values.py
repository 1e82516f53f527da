"""What is known of a value without running the code. A literal stands for itself."""

import ast
from collections import ChainMap
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

Value = Any
Scope = ChainMap[str, Value]
Path = tuple[str, ...]
"""An argument's name, then the steps to a part of it: `("cache", "['k']")`."""
LITERALS = (bool, int, float, str, type(None), type(...))


class Vague(Enum):
    UNKNOWN = "anything"
    NUMBER = "a Python number"


UNKNOWN, NUMBER = Vague.UNKNOWN, Vague.NUMBER


@dataclass(frozen=True)
class Tensor:
    contiguous: bool = True


@dataclass(eq=False)
class Items:
    """A list or a tuple. Where the length is not known, `items` holds a sample of each kind of item."""

    items: list[Value]
    exact: bool = True
    is_tuple: bool = False
    sequential: bool = False
    """An `nn.Sequential`, which can be called."""


@dataclass(eq=False)
class Fields:
    """A dict, or the attributes of an instance of one of the file's classes."""

    items: dict[Any, Value] = field(default_factory=dict)
    of: "Class | None" = None


@dataclass(frozen=True)
class Input:
    """An argument of `forward`, a part of one, or a view of either."""

    path: Path
    content: Value
    """As `get_inputs` gave it."""
    named: bool = True
    """False if it lies somewhere within `path`, so that its own parts have no names."""


@dataclass(frozen=True)
class Library:
    """Something that the file doesn't define, by its full name."""

    name: str


@dataclass(frozen=True)
class Layer:
    """A module of `torch.nn` that returns its argument."""

    writes: bool


@dataclass(frozen=True)
class Function:
    node: ast.FunctionDef | ast.Lambda
    scope: Scope = field(compare=False)
    bound: tuple[Value, ...] = ()


@dataclass(eq=False)
class Class:
    members: dict[str, Value]
    base: Value
    scope: Scope
    """Around the class. Its methods see that, and not its members."""


@dataclass(frozen=True)
class Arguments:
    args: list[Value]
    keywords: dict[str, Value] = field(default_factory=dict)
    complete: bool = True
    """False if there are more, as after `**options`."""

    def given(self, position: int, name: str = "") -> Value:
        return self.args[position] if position < len(self.args) else self.keywords.get(name, UNKNOWN)


def is_number(value: Value) -> bool:
    return value is NUMBER or type(value) in (int, float)


def content_of(value: Value) -> Value:
    return value.content if isinstance(value, Input) else value


def truth(value: Value) -> bool | None:
    return bool(value) if isinstance(value, LITERALS) else None


def either(*values: Value) -> Value:
    """What holds whichever of them it is."""
    first: Value = values[0] if values else UNKNOWN
    if all(_alike(first, each, depth=3) for each in values[1:]):
        return first
    if all(isinstance(each, Input) and each.path[0] == first.path[0] for each in values):
        shared = min(len(each.path) for each in values)
        while len({each.path[:shared] for each in values}) > 1:
            shared -= 1
        return Input(first.path[:shared], either(*map(content_of, values)), named=False)
    if all(isinstance(each, Tensor) for each in values):
        return Tensor(contiguous=False)
    return NUMBER if all(map(is_number, values)) else UNKNOWN


def _alike(one: Value, other: Value, depth: int) -> bool:
    """Each pass of a loop makes new containers. They are compared only so far, since they may hold themselves."""
    if one is other or type(one) is not type(other):
        return one is other
    if not isinstance(one, Items | Fields):
        return bool(one == other)
    if not depth or not len(one.items) == len(other.items) <= 16:
        return False
    keys = one.items if isinstance(one, Fields) else range(len(one.items))
    same_kind = one.of is other.of and list(keys) == list(other.items) if isinstance(one, Fields) else True
    return same_kind and all(_alike(one.items[key], other.items[key], depth - 1) for key in keys)


def within(whole: Input, content: Value, step: str | None = None) -> Value:
    """A part or a view of an input. A number in it is only a copy."""
    if isinstance(content, LITERALS) or content is NUMBER:
        return content
    if step and whole.named:
        return Input((*whole.path, step), content)
    return replace(whole, content=content, named=False)


def iterated(value: Value) -> Items:
    """What a loop over it gets."""
    content = content_of(value)
    if isinstance(content, Fields) and not content.of:
        return Items(list(content.items)) if UNKNOWN not in content.items else Items([UNKNOWN], exact=False)
    if not isinstance(content, Items):
        content = Items([content if isinstance(content, Tensor) else UNKNOWN], exact=False)
    items = [within(value, each) for each in content.items] if isinstance(value, Input) else list(content.items)
    return Items(items) if content.exact else Items([either(*items)], exact=False)


def indexed(value: Value, key: Value) -> Value:
    content = content_of(value)
    if isinstance(content, Items) and isinstance(key, slice):
        whole = iterated(value)
        if (
            whole.exact
            and all(each is None or (type(each) is int) for each in (key.start, key.stop))
            and key.step is None
        ):
            return Items(whole.items[key], sequential=content.sequential)
        return Items([either(*whole.items)], exact=False)
    if isinstance(content, Items):
        if content.exact and type(key) is int and -len(content.items) <= key < len(content.items):
            part = content.items[key]
        else:
            part = either(*content.items)
    elif isinstance(content, Fields) and not content.of:
        is_known = isinstance(key, LITERALS) and key in content.items
        part = content.items[key] if is_known else either(*content.items.values())
    elif isinstance(key, str):
        part = UNKNOWN
    elif not _gives_a_view(key):
        return Tensor(contiguous=False) if isinstance(content, Tensor) else UNKNOWN
    else:
        part = Tensor(content.contiguous and is_number(key)) if isinstance(content, Tensor) else UNKNOWN
    return within(value, part, step_to(content, key)) if isinstance(value, Input) else part


def step_to(container: Value, key: Value) -> str | None:
    """None for a row of a tensor, which is no input of its own."""
    is_part = isinstance(key, str) or (type(key) is int and isinstance(container, Items | Fields))
    return f"[{key!r}]" if is_part else None


def _gives_a_view(key: Value) -> bool:
    """A mask, a list or a tensor of indices gives a copy."""
    keys = key.items if isinstance(key, Items) and key.is_tuple else [key]
    return all(each is None or each is ... or isinstance(each, slice) or is_number(each) for each in keys)
