"""Expression that makes a tensor like a given one. Of weights and inputs it tells only statistics, and never values."""

import math

import torch

from agent_env.errors import InputError

MOST_LITERAL_ELEMENTS = 256
DIGITS = 3
# Such a value marks a masked position.
SENTINEL = -1e4


def constant_like(name: str, tensor: torch.Tensor, keeps_weights: bool) -> str | None:
    """For a buffer that is part of the formula. None for one that is treated as a weight."""
    if code := _pattern_of(tensor):
        return code
    if tensor.is_floating_point() and (tensor.numel() > MOST_LITERAL_ELEMENTS or "running_" in name):
        return None
    if tensor.numel() > MOST_LITERAL_ELEMENTS:
        if keeps_weights:
            return None
        raise InputError(f"the buffer {name} is too large to write into a task. Keep the weights, or make it an input.")
    return f"torch.tensor({literal(tensor.tolist())}, dtype={tensor.dtype})"


def random_like(name: str, tensor: torch.Tensor) -> str:
    """Masks, positions and constants stay what they are."""
    if code := _pattern_of(tensor):
        return code
    shape, values = tuple(tensor.shape), tensor.detach().double()
    low, high = values.min().item(), values.max().item()
    if not math.isfinite(high - low) or (tensor.is_floating_point() and low <= SENTINEL and high == 0):
        raise InputError(f"{name} is not finite, or is a mask that is not causal. Pass such a mask as booleans.")
    if tensor.dtype == torch.bool:
        code = f"(torch.rand({shape}) < {values.mean():.3g})"
    elif not tensor.is_floating_point():
        code = f"torch.randint({int(low)}, {int(high) + 1}, {shape}, dtype={tensor.dtype})"
    elif ((values == 0) | (values == 1)).all():
        # A mask in floats. With fractions in it, the task would refuse a kernel that skips what is masked.
        code = f"(torch.rand({shape}) < {values.mean():.3g}).to({tensor.dtype})"
    else:
        # Enough to tell the ends of a narrow range apart.
        digits = DIGITS + max(0, int(math.log10(max(high, -low) / (high - low))))
        positive = f"torch.empty({shape}).uniform_({low:.{digits}g}, {high:.{digits}g})"
        code = positive if low >= 0 else f"torch.normal({values.mean():.{digits}g}, {values.std():.3g}, {shape})"
        code += f".to({tensor.dtype})" * (tensor.dtype != torch.float32)
    order = tensor.dim_order()
    if tensor.is_contiguous() or not tensor.permute(order).is_contiguous():
        return code
    back = tuple(order.index(dim) for dim in range(tensor.dim()))
    return f"{code}.permute({order}).contiguous().permute({back})"


def is_never_negative(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and bool((tensor.double() >= 0).all())


def is_pattern(tensor: torch.Tensor) -> bool:
    return _pattern_of(tensor) is not None


def literal(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)


def _pattern_of(tensor: torch.Tensor) -> str | None:
    if tensor.layout != torch.strided or tensor.is_complex() or tensor.is_meta:
        raise InputError("only dense, real tensors that hold values can be captured")
    shape, typed, values = tuple(tensor.shape), f"dtype={tensor.dtype}", tensor.detach().cpu()
    values = values.float() if values.is_floating_point() and values.element_size() == 1 else values
    if not values.numel() or (values == values.flatten()[0]).all():
        return f"torch.full({shape}, {literal(values.flatten()[0].item() if values.numel() else 0)}, {typed})"
    if not values.is_floating_point() and (values == torch.arange(shape[-1])).all():
        return f"torch.arange({shape[-1]}).to({tensor.dtype}).expand({shape}).clone()"
    if values.dim() > 1:
        for triangle, fill in (("tril()", values.max()), ("triu(1)", values.min() or values.max())):
            full = torch.full_like(values, fill.item())
            if torch.equal(values, full.tril() if triangle == "tril()" else full.triu(1)):
                return f"torch.full({shape}, {literal(fill.item())}, {typed}).{triangle}"
    return None
