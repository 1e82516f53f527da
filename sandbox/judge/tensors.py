"""Looks at tensors of any dtype. Works in chunks, since they reach gigabytes."""

import math
from collections.abc import Iterator

import numpy
import torch

CHUNK = 1 << 24
SAMPLE = 1 << 16
# Values like -1e9 mark masked positions, and would make the tolerance dwarf all the others.
SENTINEL = 1e9
# A smaller one, such as -1e4, is known by standing alone, far above all other values.
LEAST_SENTINEL, SENTINEL_GAP, SENTINEL_SPREAD = 100.0, 10.0, 0.9
# Above this, the squares that count are far from the smallest float32.
LEAST_PLAIN_SCALE = 1e-12


def is_float8(dtype: torch.dtype) -> bool:
    return str(dtype).startswith("torch.float8")


def computable(tensor: torch.Tensor) -> torch.Tensor:
    """The same values as real numbers, in a dtype for which torch has every operator."""
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    if is_float8(tensor.dtype):
        return tensor.bfloat16()
    if tensor.is_floating_point() and tensor.element_size() == 1:
        return tensor.view(torch.uint8)  # two values to a byte
    return tensor.long() if tensor.dtype in (torch.uint16, torch.uint32, torch.uint64) else tensor


def widened(values: torch.Tensor) -> torch.Tensor:
    return values if values.dtype == torch.float64 else values.float()


def chunks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    yield from tensor.reshape(-1).split(CHUNK)


def same_bytes(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Unlike `torch.equal`, takes NaN for equal to itself."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    pairs = zip(chunks(first), chunks(second), strict=True)
    if first.dtype == torch.int64:
        return not torch.stack([(a != b).any() for a, b in pairs]).any()
    return all(torch.equal(_bytes_of(a), _bytes_of(b)) for a, b in pairs)


def _bytes_of(values: torch.Tensor) -> torch.Tensor:
    # One element counts as contiguous whatever its stride, which `view` minds.
    return values.contiguous().as_strided(values.shape, (1,)).view(torch.uint8)


def index_of(position: int, shape: torch.Size) -> list[int]:
    # Torch's function of this name imports sympy, which takes seconds.
    return [int(at) for at in numpy.unravel_index(position, shape)]


def is_finite(tensor: torch.Tensor) -> bool:
    values = computable(tensor)
    if not (values.is_floating_point() and values.numel()):
        return True
    return all(map(math.isfinite, torch.stack([end for part in chunks(values) for end in part.aminmax()]).tolist()))


def has_nan(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and bool(tensor.numel()) and bool(tensor.max().isnan())


def changed_count(after: torch.Tensor, before: torch.Tensor | None) -> int:
    """`before`, here and below, is what a written input held. Only the elements that have changed since then count."""
    if before is None:
        return after.numel()
    return sum(int((a != b).count_nonzero()) for a, b in zip(chunks(after), chunks(before), strict=True))


def sentinel_in(sample: torch.Tensor) -> float:
    """The size from which its values only mark positions."""
    sizes = widened(sample).abs()
    if len(sizes := sizes[sizes < SENTINEL]) and (top := sizes.max().item()) >= LEAST_SENTINEL:
        rest = sizes[sizes < SENTINEL_SPREAD * top]
        if len(rest) and len(sizes) - len(rest) > 1 and 0 < rest.max().item() * SENTINEL_GAP < top:
            return top / 2
    return SENTINEL


def scale_of(after: torch.Tensor, before: torch.Tensor | None = None, sentinel: float = SENTINEL) -> float:
    """The root mean square of its ordinary values."""
    if not after.is_floating_point() or not (count := changed_count(after, before)):
        return 0.0
    if before is None:
        # One pass over the values, where leaving some out takes ten. None of them can be larger than their norm.
        norm = math.hypot(*torch.stack([_norm(part) for part in chunks(after)]).tolist())
        if LEAST_PLAIN_SCALE * math.sqrt(count) < norm < sentinel:
            return norm / math.sqrt(count)
    for limit in (sentinel, math.inf):
        squares = torch.zeros((), dtype=torch.float64, device=after.device)
        for part, was in zip(chunks(after), chunks(after if before is None else before), strict=True):
            values = widened(part)
            counted = values.abs() < limit if before is None else (values.abs() < limit) & (part != was)
            squares += torch.linalg.vector_norm(values.where(counted, 0.0), dtype=torch.float64).square()
        if total := squares.item():
            return math.sqrt(total / count)
    return 0.0


def _norm(values: torch.Tensor) -> torch.Tensor:
    """A GPU sums in a tree, which float32 can bear."""
    dtype = torch.promote_types(values.dtype, torch.float32) if values.is_cuda else torch.float64
    norm: torch.Tensor = torch.linalg.vector_norm(values, dtype=dtype)
    return norm


def sample_positions(after: torch.Tensor, before: torch.Tensor | None) -> torch.Tensor:
    """For `take`: all elements of a small tensor, and some of a large one."""
    if before is None:
        return _some_of(after.numel(), SAMPLE, after.device)
    found, pairs = [], list(zip(chunks(after), chunks(before), strict=True))
    for index, (part, was) in enumerate(pairs):
        changed = (part != was).nonzero().view(-1)
        found.append(changed[_some_of(len(changed), SAMPLE // len(pairs), after.device)] + index * CHUNK)
    return torch.cat(found)


def _some_of(count: int, most: int, device: torch.device) -> torch.Tensor:
    return torch.arange(count, device=device) if count <= most else torch.randint(count, (most,), device=device)
