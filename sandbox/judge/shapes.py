"""Where a task's sizes vary, chooses the shapes on which both sides are timed, and draws new values for them."""

import secrets
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from agent_env.sandbox.contract.trees import leaves_by_path, tensors_in
from agent_env.sandbox.judge.draws import packed_bytes
from agent_env.sandbox.judge.input_sampler import InputSampler, Source
from agent_env.sandbox.judge.tensors import same_bytes

MAX_SHAPES = 12
FIRST_SURVEY_DRAWS, MAX_SURVEY_DRAWS, SURVEY_BUDGET_S = 24, 1000, 1.0
TRIAL_SEEDS = 4
# The lengths of a batch's sequences may come again with its shape. More than that, and a runner could remember work.
MAX_REPEATED_SHARE = 0.01
# A shape that comes this often can simply be waited for.
COMMON_SHARE, MAX_TRIES = 1 / 32, 1000
NARROW_RANGE = 1.25

Signature = tuple[object, ...]


@dataclass(frozen=True)
class Shape:
    share: float
    """Of all draws, which it stands for."""
    signature: Signature | None = None
    """None for whatever the task draws."""
    seed: int = 0
    repeated: frozenset[Source] = frozenset()
    """With `seed`, the sources of random numbers that decide it."""
    uneven: bool = False
    """Sizes vary widely and can't be drawn again, so a slow call is no disturbance and must count."""


ANY_SHAPE = Shape(share=1.0)


class _Seen(NamedTuple):
    size: int
    signature: Signature
    seed: int


def signature_of(arguments: list[Any]) -> Signature:
    """Whole numbers and flags are part of it, since a length or a position sets the work as a shape does."""
    leaves = (leaf for _, leaf in leaves_by_path(arguments) if isinstance(leaf, torch.Tensor | int | str))
    return tuple((tuple(leaf.shape), leaf.stride()) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves)


def draw_shape(sampler: InputSampler, shape: Shape) -> list[Any]:
    for _ in range(MAX_TRIES):
        arguments = sampler.redraw(shape.seed, shape.repeated) if shape.repeated else sampler.draw()
        if shape.signature is None or signature_of(arguments) == shape.signature:
            break
    return arguments


def choose_shapes(sampler: InputSampler) -> tuple[list[Shape], set[int]]:
    """With the sizes in bytes of all the inputs that it saw."""
    seen = [_survey(sampler) for _ in range(FIRST_SURVEY_DRAWS)]
    repeated = _deciding_sources(sampler, seen)
    ends = time.monotonic() + SURVEY_BUDGET_S
    promising = repeated or len({each.signature for each in seen}) <= MAX_SHAPES
    while promising and len(seen) < MAX_SURVEY_DRAWS and time.monotonic() < ends:
        seen.append(_survey(sampler))
    sizes, counts = {each.size for each in seen}, Counter(each.signature for each in seen)
    if not repeated and (len(counts) > MAX_SHAPES or min(counts.values()) < COMMON_SHARE * len(seen)):
        return [Shape(share=1.0, uneven=max(sizes) > NARROW_RANGE * min(sizes))], sizes
    if len(counts) > MAX_SHAPES:
        # One from each equal part of the draws, in the order of their sizes.
        ordered = sorted(seen, key=lambda each: (each.size, _numbers_in(each.signature)))
        counts = Counter(ordered[(2 * at + 1) * len(seen) // (2 * MAX_SHAPES)].signature for at in range(MAX_SHAPES))
    seeds = {each.signature: each.seed for each in seen}
    return [Shape(count / counts.total(), each, seeds[each], repeated) for each, count in counts.items()], sizes


def _numbers_in(signature: Signature) -> list[int]:
    return [part for part in signature if isinstance(part, int)]


def _survey(sampler: InputSampler) -> _Seen:
    arguments = sampler.redraw(seed := secrets.randbits(32), None)
    return _Seen(packed_bytes(arguments), signature_of(arguments), seed)


def _deciding_sources(sampler: InputSampler, seen: list[_Seen]) -> frozenset[Source]:
    """The fewest that must repeat for a shape to come again. None at all, if that can't be done with new values."""
    trials = list({each.signature: each for each in seen}.values())[:TRIAL_SEEDS] * 2

    def suffice(sources: frozenset[Source]) -> bool:
        return all(signature_of(sampler.redraw(each.seed, sources)) == each.signature for each in trials)

    needed = frozenset(sampler.sources)
    if not suffice(needed):
        return frozenset()
    for source in sorted(needed):
        if suffice(needed - {source}):
            needed -= {source}
    first, again = (tensors_in(sampler.redraw(trials[0].seed, needed)) for _ in range(2))
    other = tensors_in(sampler.redraw(trials[-1].seed + 1, needed))
    # A table that is the same on every draw, or a buffer of zeros, is not repeated by us.
    repeats = [a for a, b, c in zip(first, again, other, strict=True) if same_bytes(a, b) and not same_bytes(a, c)]
    repeated_bytes = sum(each.nbytes for each in repeats if not same_bytes(each, torch.zeros_like(each)))
    return needed if repeated_bytes <= MAX_REPEATED_SHARE * sum(each.nbytes for each in first) else frozenset()
