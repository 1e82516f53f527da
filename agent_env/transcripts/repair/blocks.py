"""The blocks that are open at a point of a file, and what it means to put the next statement in one of them.

A placement is impossible where Python forbids it. It has a *fault* where Python allows it and working code doesn't do
it: a name that is read out of its scope, a statement that can't be reached, a method outside a class.
"""

import builtins
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agent_env.transcripts.repair.statements import Statement

Names = frozenset[str]
FOLLOWS = {
    "elif": ("if", "elif"),
    "else": ("if", "elif", "for", "while", "except"),
    "except": ("try", "except"),
    "finally": ("try", "except", "try_else"),
}
SCOPES = ("module", "class", "def")
BRANCHES = ("if", "elif", "else")
LEAVES = ("return", "raise", "break")


class Block(NamedTuple):
    kind: str
    bound: Names = frozenset()
    """Surely bound by now."""
    maybe: Names = frozenset()
    """Bound on some paths only."""
    last: str = ""
    """The kind of its last statement, or `return` if that leaves on every path. In a class, `def` after a method."""
    earlier: Names | None = None
    """What all earlier clauses bind, of those that run to their end. None if none does."""
    returns_value: bool = False
    full: bool = False
    """Its body was on the header's line."""


Stack = tuple[Block, ...]
START: Stack = (Block("module"),)


class Placement(NamedTuple):
    depth: int
    stack: Stack
    faults: int


class Placer:
    """Knows what holds for the whole file, however it is indented."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self._statements = statements
        self._first_bound: dict[str, int] = {}
        self._last_read: dict[str, int] = {}
        self._attributes, self._anywhere = set[str](), set(vars(builtins))
        for index, statement in enumerate(statements):
            for part in filter(None, (statement, statement.inline)):
                for name in part.binds | part.parameters:
                    self._first_bound.setdefault(name, index)
                self._last_read |= dict.fromkeys(part.reads, index)
                self._attributes |= part.attributes
                self._anywhere |= part.declares_global

    def placements(self, stack: Stack, index: int) -> Iterator[Placement]:
        """Every possible place for a statement, from the deepest outwards."""
        statement, faults = self._statements[index], 0
        if len(stack) > 1 and not stack[-1].last:
            if statement.kind not in FOLLOWS and _allows(stack, statement):
                yield self._add(stack, index, 0)
            return
        while True:
            if statement.kind in FOLLOWS:
                if stack[-1].kind in FOLLOWS[statement.kind]:
                    yield self._continue(stack, index, faults)
            elif _allows(stack, statement):
                yield self._add(stack, index, faults + self._is_misplaced(stack, index))
            if len(stack) == 1 or stack[-1].kind == "try":
                return
            # Nothing follows the main guard, in a file that has one.
            faults += _falls_off(stack[-1]) + (stack[-1].kind == "main" and statement.kind not in ("def", "class"))
            stack = _close(stack)

    def faults_at_end(self, stack: Stack) -> int | None:
        """None if the file can't end here."""
        faults = 0
        while len(stack) > 1:
            if not stack[-1].last or stack[-1].kind == "try":
                return None
            faults += _falls_off(stack[-1])
            stack = _close(stack)
        return faults

    def _add(self, stack: Stack, index: int, faults: int) -> Placement:
        statement, depth = self._statements[index], len(stack) - 1
        faults += self._reads_unbound(stack, statement, index)
        if not statement.opens:
            return Placement(depth, _run(stack, statement), faults)
        opened = Block("main" if statement.is_main_guard else statement.kind, bound=statement.parameters)
        return self._fill(depth, (*_run(stack, statement), opened), index, faults)

    def _continue(self, stack: Stack, index: int, faults: int) -> Placement:
        """Ends a clause and starts the next of the same statement."""
        statement, (*outer, parent, clause) = self._statements[index], stack
        kind, bound = statement.kind, statement.binds
        if kind == "else" and clause.kind not in BRANCHES:
            kind = "try_else" if clause.kind == "except" else "loop_else"
        parent = parent._replace(
            # Only an `if` leaves a name in doubt. Loops are written to run, and a `try` to succeed.
            bound=parent.bound if clause.kind in BRANCHES else parent.bound | clause.bound,
            maybe=parent.maybe | clause.bound | clause.maybe,
            returns_value=parent.returns_value or clause.returns_value,
        )
        stack = (*outer, parent, Block(kind, bound=bound, earlier=_common(clause)))
        return self._fill(len(outer), stack, index, faults + self._reads_unbound(stack, statement, index))

    def _fill(self, depth: int, stack: Stack, index: int, faults: int) -> Placement:
        if body := self._statements[index].inline:
            faults += self._reads_unbound(stack, body, index + 1) + (not _allows(stack, body))
            *outer, block = _run(stack, body)
            stack = (*outer, block._replace(full=True))
        return Placement(depth, stack, faults)

    def _reads_unbound(self, stack: Stack, statement: Statement, index: int) -> bool:
        wanted = {name for name in statement.reads - self._anywhere if self._first_bound.get(name, index) < index}
        in_own_scope, conditional = True, False
        for block in reversed(stack):
            if in_own_scope or block.kind != "class":
                conditional = conditional or block.kind in BRANCHES
                wanted -= block.bound
                # A second test may well agree with the one that bound the name.
                if conditional or not in_own_scope or block.kind == "module":
                    wanted -= block.maybe
            in_own_scope = in_own_scope and block.kind not in SCOPES
        return bool(wanted)

    def _is_misplaced(self, stack: Stack, index: int) -> bool:
        statement, block = self._statements[index], stack[-1]
        if block.last in (*LEAVES, "pass"):
            return True
        if statement.is_method:
            return block.kind != "class"
        is_definition = statement.kind in ("def", "class")
        is_attribute = bool(statement.binds & self._attributes)
        if block.kind == "class":
            return not is_attribute and (is_definition or block.last == "def")
        if statement.is_main_guard or "ModelNew" in statement.binds:
            return block.kind != "module"
        if is_definition and not any(self._last_read.get(name, 0) > index for name in statement.binds):
            return block.kind != "module"
        return False


def _allows(stack: Stack, statement: Statement) -> bool:
    if stack[-1].full or (statement.kind == "case") != (stack[-1].kind == "match"):
        return False
    if statement.kind != "break" and not statement.needs_function:
        return True
    wanted = ("for", "while") if statement.kind == "break" else ("def",)
    return next(block.kind for block in reversed(stack) if block.kind in (*wanted, *SCOPES)) in wanted


def _run(stack: Stack, statement: Statement) -> Stack:
    block = stack[-1]
    return (
        *stack[:-1],
        block._replace(
            bound=block.bound | statement.binds,
            last="def" if block.kind == "class" and block.last == "def" else statement.kind,
            returns_value=block.returns_value or statement.returns_value,
        ),
    )


def _falls_off(block: Block) -> bool:
    """A function that returns a value on one path, and nothing on another."""
    return block.kind == "def" and block.returns_value and block.last not in (*LEAVES, "endless")


def _common(clause: Block) -> Names | None:
    if clause.last in LEAVES:
        return clause.earlier
    return clause.bound if clause.earlier is None else clause.bound & clause.earlier


def _close(stack: Stack) -> Stack:
    *outer, parent, block = stack
    if block.kind in SCOPES:
        return (*outer, parent)
    common, last = _common(block), parent.last
    if parent.kind != "class":
        if common is None and block.kind in ("else", "except", "try_else", "with", "finally"):
            last = "return"
        elif block.kind in ("while", "match", "finally"):
            last = "endless"  # it may be that only a `return` leaves it
    surely = {"if": frozenset[str](), "elif": frozenset[str](), "else": common or frozenset()}
    bound = parent.bound | surely.get(block.kind, block.bound)
    maybe = (parent.maybe | block.bound | block.maybe) - bound
    returns_value = parent.returns_value or block.returns_value
    return (*outer, parent._replace(bound=bound, maybe=maybe, last=last, returns_value=returns_value))
