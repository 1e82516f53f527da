"""Infers a task from the code's signature, or from rare names and constants. It would rather not answer than guess.

The right task may not be among those known, so being the best candidate is never enough: the text must also hold most
of what marks that task.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from agent_env.records import Task
from agent_env.transcripts.matching.reference import fingerprint_of
from agent_env.transcripts.matching.signature import Signature, signature_of
from agent_env.transcripts.matching.traits import Traits, is_rare, sizes_in, traits_of, words_in
from agent_env.transcripts.records import MatchedBy
from agent_env.transcripts.syntax import parse, tree_of

SHOWN = 5
# A library of five makes every name look rare, so rarity is judged as if among at least this many.
LEAST_FAMILIES = 100
LEAST_SCORE = 25.0
LEAST_COVERAGE = 0.7
LEAST_COVERAGE_WITH_SIGNATURE = 0.3
LEAST_COVERAGE_AGAINST_SIGNATURE = 0.95
MARGIN = 1.5


class Match(NamedTuple):
    task: Task | None
    by: MatchedBy
    evidence: str


@dataclass(eq=False)
class Family:
    """Tasks that differ only in their sizes."""

    signature: Signature | None
    marks: frozenset[str]
    members: list[tuple[Task, Traits]] = field(default_factory=list)

    @cached_property
    def is_one_task(self) -> bool:
        """Under several ids, as when a user brings a copy of a built-in task."""
        return len({fingerprint_of(parse(task.source)) for task, _ in self.members}) == 1

    @cached_property
    def base(self) -> Task | None:
        """The task that all the others are named as variants of: `a` for `a@large` and `a/2`, but not for `a_large`."""
        shortest, *others = sorted((task for task, _ in self.members), key=lambda task: len(task.id))
        variant = re.compile(rf"{re.escape(shortest.id)}[^\w-]")
        return shortest if all(variant.match(task.id) for task in others) else None


class Candidate(NamedTuple):
    family: Family
    score: float
    coverage: float
    found: list[str]


class Text:
    def __init__(self, text: str) -> None:
        self._text, self.words = text, words_in(text)

    @cached_property
    def sizes(self) -> set[str]:
        return sizes_in(self._text)


class Inference:
    def __init__(self, tasks: Iterable[Task]) -> None:
        families: dict[str, Family] = {}
        for task in tasks:
            if tree := tree_of(task.source):
                traits = traits_of(task.id, tree)
                family = Family(signature_of(task.source, "Model"), traits.names | traits.title)
                family = families.setdefault(traits.family, family)
                family.marks &= traits.names | traits.title
                family.members.append((task, traits))
        self._by_signature, self._by_mark = defaultdict[Signature | None, list[Family]](list), defaultdict(list)
        for family in families.values():
            self._by_signature[family.signature].append(family)
            for mark in family.marks:
                self._by_mark[mark].append(family)
        count = max(len(families), LEAST_FAMILIES)
        self._weight = {mark: math.log(1 + count / len(holders)) for mark, holders in self._by_mark.items()}
        self._total = {family: sum(self._weight[mark] for mark in family.marks) for family in families.values()}

    def infer(self, signature: Signature | None, written: str) -> Match:
        text = Text(written)
        alike = self._by_signature.get(signature, []) if signature else []
        if signature and len(alike) == 1 and _is_telling(signature):
            only = self._candidate(alike[0], text)
            if only.coverage >= LEAST_COVERAGE_WITH_SIGNATURE:
                return _choose_size(only.family, text, "signature", str(signature))
        ranked = sorted(self._candidates(signature, alike, text), key=lambda candidate: -candidate.score)
        least = LEAST_COVERAGE_AGAINST_SIGNATURE if signature and not alike else LEAST_COVERAGE
        fitting = [each for each in ranked if each.score >= LEAST_SCORE and each.coverage >= least]
        if not fitting:
            if len(alike) > 1:
                return _ambiguous(f"{len(alike)} tasks have this signature", _first_tasks(ranked))
            return Match(None, "unmatched", "no task has its signature, or enough of its names")
        rivals = [each for each in ranked if each is not fitting[0] and self._rivals(each, fitting[0])]
        if rivals:
            return _ambiguous("its names fit several tasks", _first_tasks([fitting[0], *rivals]))
        rarest = sorted(fitting[0].found, key=lambda mark: (-self._weight[mark], -len(mark), mark))
        return _choose_size(fitting[0].family, text, "names", ", ".join(rarest[:SHOWN]))

    def _candidates(self, signature: Signature | None, alike: list[Family], text: Text) -> list[Candidate]:
        if alike:
            return [self._candidate(family, text) for family in alike]
        scores = Counter[Family]()
        for mark in sorted(text.words & self._weight.keys()):
            for family in self._by_mark[mark]:
                scores[family] += self._weight[mark]  # type: ignore[assignment]
        return [
            self._candidate(family, text)
            for family, score in scores.items()
            if score >= LEAST_SCORE / MARGIN and _could_be(signature, family.signature)
        ]

    def _candidate(self, family: Family, text: Text) -> Candidate:
        found = sorted(family.marks & text.words)
        score = sum(self._weight[mark] for mark in found)
        return Candidate(family, score, score / (self._total[family] or 1), found)

    def _rivals(self, other: Candidate, best: Candidate) -> bool:
        return other.score * MARGIN > best.score and other.coverage * MARGIN > best.coverage


def _is_telling(signature: Signature) -> bool:
    """`forward(x)` says nothing, however few known tasks have it."""
    return any(map(is_rare, signature.forward))


def _could_be(written: Signature | None, own: Signature | None) -> bool:
    """A model may rename the arguments, and still must take as many."""
    return not written or not own or (len(written.init), len(written.forward)) == (len(own.init), len(own.forward))


def _choose_size(family: Family, text: Text, by: MatchedBy, evidence: str) -> Match:
    if others := _other_sizes(family, text):
        return Match(None, "unmatched", f"it is like {family.members[0][0].id}, but states {', '.join(others[:SHOWN])}")
    if len(family.members) == 1 or family.is_one_task:
        return Match(family.members[0][0], by, evidence)
    shared = frozenset.intersection(*(traits.sizes for _, traits in family.members))
    stated = [(task, (traits.sizes - shared) & text.sizes, traits.sizes - shared) for task, traits in family.members]
    # A lone 256 may be a block size. It takes a size by its name, a shape, or all of several numbers.
    fitting = [
        (task, found)
        for task, found, own in stated
        if {size for size in own if size.isdigit()} <= found and (len(found) > 1 or not "".join(found).isdigit())
        if found
    ]
    winners = [
        (task, found) for task, found in fitting if all(found > rest for one, rest in fitting if one is not task)
    ]
    if not fitting and family.base:
        return Match(family.base, by, f"{evidence}; no variant's sizes are stated")
    if not winners:
        return _ambiguous("it doesn't tell the sizes apart", [task for task, *_ in fitting or stated])
    task, found = winners[0]
    return Match(task, by, f"{evidence}; {', '.join(sorted(found, key=lambda size: (-len(size), size))[:SHOWN])}")


def _other_sizes(family: Family, text: Text) -> list[str]:
    """The same model with other sizes is another task. One other size may be a mere "what if"."""
    own = {size for _, traits in family.members for size in traits.sizes}
    settings = {size for size in own if "=" in size}
    names = {size.partition("=")[0] for size in settings}
    if len(names) < 2 or settings & text.sizes:
        return []
    # Defaults of arguments, and counters, are 0, 1 or a number that the task has too.
    usual, stated = own | {"0", "1"}, (size.partition("=") for size in sorted(text.sizes))
    others = {name: f"{name}={number}" for name, _, number in stated if name in names and number not in usual}
    return list(others.values()) if len(others) > 1 else []


def _first_tasks(candidates: Iterable[Candidate]) -> list[Task]:
    return [candidate.family.members[0][0] for candidate in candidates]


def _ambiguous(reason: str, tasks: Sequence[Task]) -> Match:
    return Match(
        None, "ambiguous", f"{reason}: {', '.join(task.id for task in tasks[:SHOWN])}" + ", ..." * (len(tasks) > SHOWN)
    )
