"""The settings under which the reference and the submission both compute."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

# With the default of each one's `training`.
FUNCTIONAL_DROPOUTS = {
    "dropout": True,
    "dropout1d": True,
    "dropout2d": True,
    "dropout3d": True,
    "alpha_dropout": False,
    "feature_alpha_dropout": False,
}
ATTENTION = nn.functional.scaled_dot_product_attention


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = allowed
    torch.backends.cudnn.allow_tf32 = allowed


def apply_numeric_policy(tf32: bool, skipped: set[str] | None = None) -> None:
    """There are no gradients, and dropout is off. `skipped` collects the functions that were asked to drop values."""
    allow_tf32(tf32)
    torch.set_grad_enabled(False)

    def note(name: str, would_drop: object) -> None:
        if skipped is not None and would_drop:
            skipped.add(name)

    def without_dropout(name: str, by_default: bool) -> Callable[..., torch.Tensor]:
        def dropout(input: Any, p: float = 0.5, training: bool = by_default, inplace: bool = False) -> Any:
            note(name, training and p)
            return input

        return dropout

    def torch_dropout(input: Any, p: float, train: bool) -> Any:
        note("dropout", train and p)
        return input

    def attention(
        query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0, *rest: Any, **keywords: Any
    ) -> torch.Tensor:
        note("scaled_dot_product_attention", dropout_p)
        return ATTENTION(query, key, value, attn_mask, 0.0, *rest, **keywords)

    for name, by_default in FUNCTIONAL_DROPOUTS.items():
        setattr(nn.functional, name, without_dropout(name, by_default))
    torch.dropout = torch_dropout
    nn.functional.scaled_dot_product_attention = attention
