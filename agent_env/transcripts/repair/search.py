"""Weighs every way to indent a file. The repair is `unique` if exactly one of them has no fault."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from agent_env.runs.records import Repair
from agent_env.syntax import parse, tree_of
from agent_env.transcripts.repair.blocks import SCOPES, START, Placement, Placer, Stack
from agent_env.transcripts.repair.lines import Line, logical_lines
from agent_env.transcripts.repair.statements import Statement, statement_of

MAX_STATEMENTS = 2000
MAX_DEPTH = 20
BEAM = 48
# Neither Python nor a C++ compiler takes these for spaces.
PLAIN_SPACES = dict.fromkeys([0xA0, *range(0x2002, 0x200B), 0x202F], " ")
# Before any quote or comment on its line. That may be in a string of C++, which Python's parser doesn't mind.
AMONG_TOKENS = re.compile(rf"""^[^\n"'#/]*?[{"".join(map(chr, PLAIN_SPACES))}]""", re.MULTILINE)


class Repaired(NamedTuple):
    code: str
    repair: Repair


class Unit(NamedTuple):
    """A statement, with the comments, blank lines and decorators above it."""

    lines: list[Line]
    statement: Statement

    @property
    def after_a_gap(self) -> bool:
        return not self.lines[0].is_code


class Hypothesis(NamedTuple):
    """The best way found to reach one stack of open blocks."""

    faults: int
    penalty: int
    depths: tuple[int, ...]
    has_tie: bool
    """Another way without a fault reaches the same stack."""


def restore_indentation(code: str) -> Repaired:
    """Changes only the space at the start of lines, outside strings, and the spaces that a web page put in.

    Other code comes back as it is if it parses, if its indentation was not lost, or if none would make it parse.
    """
    plain = code if code.isascii() else code.translate(PLAIN_SPACES)
    if plain != code and (AMONG_TOKENS.search(code) or not tree_of(code)):
        repaired, repair = restore_indentation(plain)
        if tree_of(repaired):
            return Repaired(repaired, "unique" if repair == "none" else repair)
    try:
        parse(code)
    except IndentationError:
        return _restore(code) or Repaired(code, "none")
    except SyntaxError:
        pass
    return Repaired(code, "none")


def _restore(code: str) -> Repaired | None:
    lines = logical_lines(code)
    margins = [line.margin for line in lines if line.is_code]
    # Any other margin shows that the indentation is the model's own, and so is the mistake in it.
    if not set(margins) <= {"", " "} or len(margins) > MAX_STATEMENTS:
        return None
    try:
        units = _units(lines)
    except SyntaxError:
        return None
    if not (found := _search(units, squeezed=" " in margins)):
        return None
    depths, repair = found
    text = "".join(line.indented(depth) for unit, depth in zip(units, depths, strict=True) for line in unit.lines)
    rest = lines[sum(len(unit.lines) for unit in units) :]
    return Repaired(text + "".join(line.indented(len(line.margin)) for line in rest), repair)


def _units(lines: Sequence[Line]) -> list[Unit]:
    units: list[Unit] = []
    above: list[Line] = []
    for line in lines:
        if line.is_code and not line.text.startswith("@"):
            units.append(Unit([*above, line], statement_of(line, [each for each in above if each.is_code])))
            above = []
        else:
            above.append(line)
    return units


def _search(units: Sequence[Unit], squeezed: bool) -> tuple[tuple[int, ...], Repair] | None:
    placer = Placer([unit.statement for unit in units])
    keeps_gaps = any(not line.text for unit in units for line in unit.lines)
    beam, saw_all = {START: Hypothesis(0, 0, (), False)}, True
    for index, unit in enumerate(units):
        reached: dict[Stack, Hypothesis] = {}
        for stack, so_far in beam.items():
            for place in placer.placements(stack, index):
                if place.depth > MAX_DEPTH or (squeezed and bool(place.depth) != bool(unit.lines[-1].margin)):
                    continue
                penalty = so_far.penalty + _penalty(stack, place, unit, keeps_gaps)
                hypothesis = Hypothesis(
                    so_far.faults + place.faults, penalty, (*so_far.depths, place.depth), so_far.has_tie
                )
                reached[place.stack] = _better(hypothesis, reached.get(place.stack))
        ranked = sorted(reached.items(), key=lambda item: item[1])
        saw_all = saw_all and not (len(ranked) > BEAM and ranked[BEAM][1].faults == 0)
        beam = {
            stack: hypothesis for stack, hypothesis in ranked[:BEAM] if hypothesis.faults <= ranked[0][1].faults + 2
        }
    best = None
    for stack, hypothesis in beam.items():
        if (faults := placer.faults_at_end(stack)) is not None:
            best = _better(hypothesis._replace(faults=hypothesis.faults + faults), best)
    if not best:
        return None
    return best.depths, "unique" if saw_all and not best.faults and not best.has_tie else "ambiguous"


def _better(hypothesis: Hypothesis, other: Hypothesis | None) -> Hypothesis:
    if not other:
        return hypothesis
    best = min(hypothesis, other)
    return best._replace(has_tie=True) if hypothesis.faults == other.faults == 0 else best


def _penalty(stack: Stack, place: Placement, unit: Unit, keeps_gaps: bool) -> int:
    """Picks the likeliest of an ambiguous file's indentations: blocks are short, and end at blank lines."""
    stays = place.depth == len(stack) - 1
    if stack[-1].kind in (*SCOPES, "main"):
        return int(not stays and not unit.after_a_gap)
    if not keeps_gaps:
        return place.depth
    return place.depth + 3 * (stays == unit.after_a_gap)
