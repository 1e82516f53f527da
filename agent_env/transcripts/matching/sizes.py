"""Chooses among tasks that differ only in their sizes, by the numbers that a text states."""

import re
from collections.abc import Sequence, Set
from typing import NamedTuple, Self

from agent_env.records import Task
from agent_env.syntax import parse
from agent_env.tasks.catalog import base_id
from agent_env.transcripts.matching.features import Text, features_of
from agent_env.transcripts.matching.match import SHOWN, Match, ambiguous
from agent_env.transcripts.matching.reference import fingerprint_of
from agent_env.transcripts.records import MatchedBy

WARP = 32


class SizedTask(NamedTuple):
    task: Task
    sizes: frozenset[str]
    fingerprint: str | None

    @classmethod
    def of(cls, task: Task) -> Self:
        tree = parse(task.source)
        return cls(task, features_of(task.id, tree).sizes, fingerprint_of(tree))


def choose_size(family: Sequence[SizedTask], text: Text, by: MatchedBy, evidence: str) -> Match:
    members = _without_unstated_variants(family, text)
    if others := _other_sizes(members, text):
        return Match(None, "unmatched", f"it is like {members[0].task.id}, but states {', '.join(others[:SHOWN])}")
    # Perhaps under several ids, as when a user brings a copy of a built-in task.
    if len({member.fingerprint for member in members}) == 1:
        return Match(members[0].task, by, evidence)
    shared = frozenset.intersection(*(member.sizes for member in members))
    # A lone 256 may be a block size. It takes a size by its name, a shape, or all of several numbers.
    fitting = [
        (member.task, found)
        for member in members
        if (found := _stated(member.sizes - shared, text)) and (len(found) > 1 or not "".join(found).isdigit())
    ]
    winners = [
        (task, found) for task, found in fitting if all(found > rest for one, rest in fitting if one is not task)
    ]
    if not fitting and (base := _base_of(members)):
        return Match(base, by, f"{evidence}; no variant's sizes are stated")
    if not winners:
        return ambiguous("it doesn't tell the sizes apart", [task for task, *_ in fitting or members])
    task, found = winners[0]
    return Match(task, by, f"{evidence}; {', '.join(sorted(found, key=lambda size: (-len(size), size))[:SHOWN])}")


def _without_unstated_variants(family: Sequence[SizedTask], text: Text) -> list[SizedTask]:
    """Among ten variants, the numbers of one would often occur by chance."""
    sizes_of = {member.task.id: member.sizes for member in family}
    return [
        member
        for member in family
        if (base := sizes_of.get(base_id(member.task.id), member.sizes)) == member.sizes
        or _are_telling(_stated(member.sizes - base, text))
    ]


def _stated(sizes: frozenset[str], text: Text) -> Set[str]:
    """Nothing, unless the text has all of the numbers."""
    return sizes & text.sizes if set(filter(str.isdigit, sizes)) <= text.sizes else frozenset()


def _are_telling(sizes: Set[str]) -> bool:
    """A size by its name, or a shape. Bare numbers take several, since any kernel has small ones and powers of two."""
    numbers = [int(size) for size in sizes if size.isdigit()]
    unusual = any(number > WARP and number.bit_count() > 1 for number in numbers)
    return len(numbers) < len(sizes) or (len(numbers) > 1 and unusual)


def _base_of(members: Sequence[SizedTask]) -> Task | None:
    """The task that all the others are named as variants of: `a` for `a@large` and `a/2`, but not for `a_large`."""
    shortest, *others = sorted((member.task for member in members), key=lambda task: len(task.id))
    variant = re.compile(rf"{re.escape(shortest.id)}[^\w-]")
    return shortest if all(variant.match(task.id) for task in others) else None


def _other_sizes(members: Sequence[SizedTask], text: Text) -> list[str]:
    """The same model with other sizes is another task. One other size may be a mere "what if"."""
    own = {size for member in members for size in member.sizes}
    settings = {size for size in own if "=" in size}
    names = {size.partition("=")[0] for size in settings}
    if len(names) < 2 or settings & text.sizes:
        return []
    # Defaults of arguments, and counters, are 0, 1 or a number that the task has too.
    usual, stated = own | {"0", "1"}, (size.partition("=") for size in sorted(text.sizes))
    others = {name: f"{name}={number}" for name, _, number in stated if name in names and number not in usual}
    return list(others.values()) if len(others) > 1 else []
