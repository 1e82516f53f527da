"""Infers a task from the code's signature, or from rare names and constants. It would rather not answer than guess.

The right task may not be among those known, so being the best candidate is never enough: the text must also hold most
of that task's keywords.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from agent_env.records import Task
from agent_env.syntax import parse, tree_of
from agent_env.tasks.catalog import base_id, without_numbers
from agent_env.transcripts.matching.features import Text, features_of, is_rare
from agent_env.transcripts.matching.match import SHOWN, Match, ambiguous
from agent_env.transcripts.matching.signature import Signature, signature_of
from agent_env.transcripts.matching.sizes import SizedTask, choose_size

# A library of five makes every name look rare, so rarity is judged as if among at least this many.
LEAST_FAMILIES = 100
LEAST_SCORE = 25.0
LEAST_COVERAGE = 0.7
LEAST_COVERAGE_WITH_SIGNATURE = 0.3
LEAST_COVERAGE_AGAINST_SIGNATURE = 0.95
MARGIN = 1.5


@dataclass(eq=False)
class Family:
    """Tasks that differ only in their sizes."""

    signature: Signature | None
    keywords: frozenset[str]
    tasks: list[Task] = field(default_factory=list)

    @cached_property
    def members(self) -> list[SizedTask]:
        return [SizedTask.of(task) for task in self.tasks]

    @cached_property
    def by_fingerprint(self) -> dict[str | None, Task]:
        """Among equal tasks the first stands, which is the user's."""
        return {member.fingerprint: member.task for member in reversed(self.members)}


class Candidate(NamedTuple):
    family: Family
    score: float
    coverage: float
    found: list[str]


class Inference:
    def __init__(self, tasks: Iterable[Task]) -> None:
        self._families: dict[str, Family] = {}
        # Nine in ten are size variants, and parsing them all would take seconds.
        variants: dict[tuple[str, str], list[Task]] = defaultdict(list)
        for task in tasks:
            variants[base_id(task.id), without_numbers(task.source)].append(task)
        for (name, _), sized in variants.items():
            if tree := tree_of(sized[0].source):
                features = features_of(name, tree)
                family = Family(signature_of(sized[0].source, "Model"), features.names | features.title)
                family = self._families.setdefault(features.family, family)
                family.keywords &= features.names | features.title
                family.tasks += sized
        families = self._families
        self._by_signature, self._by_keyword = defaultdict[Signature | None, list[Family]](list), defaultdict(list)
        for family in families.values():
            self._by_signature[family.signature].append(family)
            for keyword in family.keywords:
                self._by_keyword[keyword].append(family)
        count = max(len(families), LEAST_FAMILIES)
        self._weight = {keyword: math.log(1 + count / len(holders)) for keyword, holders in self._by_keyword.items()}
        self._total = {
            family: sum(self._weight[keyword] for keyword in family.keywords) for family in families.values()
        }

    def equal_to(self, source: str, fingerprint: str) -> Task | None:
        family = self._families.get(features_of("", parse(source)).family)
        return family.by_fingerprint.get(fingerprint) if family else None

    def infer(self, signature: Signature | None, written: str) -> Match:
        text = Text(written)
        alike = self._by_signature.get(signature, []) if signature else []
        if signature and len(alike) == 1 and _is_telling(signature):
            only = self._candidate(alike[0], text)
            if only.coverage >= LEAST_COVERAGE_WITH_SIGNATURE:
                return choose_size(only.family.members, text, "signature", str(signature))
        ranked = sorted(self._candidates(signature, alike, text), key=lambda candidate: -candidate.score)
        least = LEAST_COVERAGE_AGAINST_SIGNATURE if signature and not alike else LEAST_COVERAGE
        fitting = [each for each in ranked if each.score >= LEAST_SCORE and each.coverage >= least]
        if not fitting:
            if len(alike) > 1:
                return ambiguous(f"{len(alike)} tasks have this signature", _first_tasks(ranked))
            return Match(None, "unmatched", "no task has its signature, or enough of its names")
        rivals = [each for each in ranked if each is not fitting[0] and self._rivals(each, fitting[0])]
        if rivals:
            return ambiguous("its names fit several tasks", _first_tasks([fitting[0], *rivals]))
        rarest = sorted(fitting[0].found, key=lambda keyword: (-self._weight[keyword], -len(keyword), keyword))
        return choose_size(fitting[0].family.members, text, "names", ", ".join(rarest[:SHOWN]))

    def _candidates(self, signature: Signature | None, alike: list[Family], text: Text) -> list[Candidate]:
        if alike:
            return [self._candidate(family, text) for family in alike]
        scores = Counter[Family]()
        for keyword in sorted(text.words & self._weight.keys()):
            for family in self._by_keyword[keyword]:
                scores[family] += self._weight[keyword]  # type: ignore[assignment]
        return [
            self._candidate(family, text)
            for family, score in scores.items()
            if score >= LEAST_SCORE / MARGIN and _could_be(signature, family.signature)
        ]

    def _candidate(self, family: Family, text: Text) -> Candidate:
        found = sorted(family.keywords & text.words)
        score = sum(self._weight[keyword] for keyword in found)
        return Candidate(family, score, score / (self._total[family] or 1), found)

    def _rivals(self, other: Candidate, best: Candidate) -> bool:
        return other.score * MARGIN > best.score and other.coverage * MARGIN > best.coverage


def _is_telling(signature: Signature) -> bool:
    """`forward(x)` says nothing, however few known tasks have it."""
    return any(map(is_rare, signature.forward))


def _could_be(written: Signature | None, own: Signature | None) -> bool:
    """A model may rename the arguments, and still must take as many."""
    return not written or not own or (len(written.init), len(written.forward)) == (len(own.init), len(own.forward))


def _first_tasks(candidates: Iterable[Candidate]) -> list[Task]:
    return [candidate.family.tasks[0] for candidate in candidates]
