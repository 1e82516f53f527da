"""Checks the small rows and columns of an output at their own scale, where the whole output's would excuse anything.

A row may be small because its inputs are, or because large terms cancel in it. Only the former can be held to its own
scale. The reference tells them apart when it is run with noise, since terms that cancel carry their noise through.
"""

import math
from collections.abc import Iterator
from contextlib import suppress

import torch

from agent_env.sandbox.contract.rules import SMALL_ROW_FACTOR
from agent_env.sandbox.judge.comparison import Case
from agent_env.sandbox.judge.draws import jittered, map_storages
from agent_env.sandbox.judge.indices import CheckedIndices
from agent_env.sandbox.judge.input_generator import secret_rng
from agent_env.sandbox.judge.noise import NoiseMode
from agent_env.sandbox.judge.reference import Reference
from agent_env.sandbox.judge.results import Output
from agent_env.sandbox.judge.tensors import index_of, widened
from agent_env.sandbox.judge.tolerance import Tolerance

# Of a larger output, each call has another block checked.
BLOCK_ELEMENTS, MAX_BLOCK_ELEMENTS, BLOCK_SHARE = 1 << 22, 1 << 26, 1 / 8
MAX_NOISY_RUNS, NOISE_MARGIN = 32, 4.0
# The noise is random, and so may miss a near-tie.
MISSED_SHARE = 0.01


class SmallRows:
    """The elements of one result that are within its tolerance, and not within that of their row or column."""

    def __init__(self, case: Case, number: int, got: torch.Tensor) -> None:
        self.case, self.number, self.result = case, number, case.expected.results[number]
        self.tolerance, self.block = case.tolerances[number], _some_block(got.shape)
        self.positions = torch.empty(0, dtype=torch.long)
        expected = widened(self.result.values[self.block])
        if (scale := _own_scale(expected, self.tolerance)) is None:
            return
        error, size = (widened(got[self.block]) - expected).abs_(), expected.abs()
        allowed = (size + scale).mul_(self.tolerance.relative).add_(_underflow(self.result.dtype))
        wrong = (error > allowed) & (error <= self.tolerance.allowed(size))
        self.positions = wrong.reshape(-1).nonzero().view(-1)
        self.got, self.expected, self.allowed = (t.take(self.positions) for t in (got[self.block], expected, allowed))

    def __bool__(self) -> bool:
        return len(self.positions) > 1

    def difference(self, reference: Reference, continuous: set[int]) -> str | None:
        """None if they come from terms that are large enough to explain the error."""
        error, missed = (self.got - self.expected).abs(), 1 + MISSED_SHARE * len(self.positions)
        unexplained = torch.ones_like(error, dtype=torch.bool)
        for other in self._other_answers(reference, continuous):
            if (values := other.results[self.number].values).shape != self.result.values.shape:
                continue
            moved = (values[self.block].take(self.positions) - self.expected).abs()
            unexplained &= error > self.allowed + NOISE_MARGIN * moved
            if unexplained.count_nonzero() <= missed:
                return None
        first, block = int(unexplained.nonzero()[0]), self.result.values[self.block]
        inside = index_of(int(self.positions[first]), block.shape)
        index = [part.start + at for part, at in zip(self.block, inside, strict=True)]
        return (
            f"At least {int(unexplained.count_nonzero()):,} elements in the small rows or columns of "
            f"{self.result.name} differ at their own scale. The first is at {index}: got "
            f"{self.got[first].item():.6g}, expected {self.expected[first].item():.6g} within "
            f"{self.allowed[first].item():.2g}."
        )

    def _other_answers(self, reference: Reference, continuous: set[int]) -> Iterator[Output]:
        arguments, share, bears_noise = self.case.draw.arguments, self.tolerance.relative / 2, True
        for run in range(MAX_NOISY_RUNS):
            other = None
            with suppress(Exception):
                if bears_noise:
                    other = reference.answer(arguments, NoiseMode(share))
                else:
                    moved = map_storages(arguments, continuous, lambda values: jittered(values, share))
                    other = reference.answer(moved, CheckedIndices())
            # The noise may break what the reference relies on. Then it goes on its inputs alone.
            bears_noise &= other is not None
            exact = reference.exact_answer(arguments) if run == MAX_NOISY_RUNS // 2 else None
            yield from filter(None, (other, exact))


def _some_block(shape: torch.Size) -> tuple[slice, ...]:
    block, size = [], shape.numel()
    room = min(MAX_BLOCK_ELEMENTS, max(BLOCK_ELEMENTS, int(BLOCK_SHARE * size)))
    for length in shape:
        size //= length or 1
        taken = min(length, max(1, room // (size or 1)))
        start = min(secret_rng.randrange(0, length or 1, taken or 1), length - taken)
        block.append(slice(start, start + taken))
    return tuple(block)


def _own_scale(expected: torch.Tensor, tolerance: Tolerance) -> torch.Tensor | None:
    """From the smaller of each element's row and column. In a vector, each is a row. None if none is small."""
    dims = [dim for dim, length in enumerate(expected.shape) if length > 1][-2:]
    if not dims or not expected.numel():
        return None
    expected = expected.where(expected.abs() < tolerance.sentinel, 0.0)
    sizes = [expected.abs()]
    if len(dims) == 2:
        sizes = [torch.linalg.vector_norm(expected, dim=d, keepdim=True) / math.sqrt(expected.shape[d]) for d in dims]
    # A row of zeros has no scale of its own.
    scales = [(size * SMALL_ROW_FACTOR).where(size > 0, math.inf).clamp_(max=tolerance.scale) for size in sizes]
    if torch.stack([scale.min() for scale in scales]).min().item() >= tolerance.scale * (1 - 1e-6):
        return None
    return scales[0].minimum(scales[-1])


def _underflow(dtype: torch.dtype) -> float:
    """Below this a kernel may flush values, or their squares, to zero."""
    tiny = float(torch.finfo(dtype).tiny)
    return tiny if dtype == torch.float16 else math.sqrt(tiny)
