"""verl's GRPO, made safe for groups that have lost their unmeasured episodes."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from torch import Tensor
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage


def kernel_grpo(
    token_level_rewards: Tensor, response_mask: Tensor, index: Sequence[Hashable], config: Any, **_: Any
) -> tuple[Tensor, Tensor]:
    """verl compares a group's only episode with a mean of 0, so it would gain its whole reward. Here it gains none."""
    advantages, _returns = compute_grpo_outcome_advantage(
        token_level_rewards, response_mask, index, norm_adv_by_std_in_grpo=config.norm_adv_by_std_in_grpo
    )
    sizes = Counter(index)
    advantages[[row for row, group in enumerate(index) if sizes[group] == 1]] = 0
    return advantages, advantages
