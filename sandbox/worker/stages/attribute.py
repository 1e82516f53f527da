"""Turns a submission's attribution into fields of its verdict, or into a refusal."""

from typing import Any

from agent_env.records import Attribution, Failure
from agent_env.sandbox.contract.rules import MOST_WORK_LEFT

NAMED_OPERATORS = 6


def attribution_fields(attribution: Attribution) -> dict[str, Any]:
    total_us = attribution.own_us + attribution.free_us + attribution.library_us
    return {"attribution": attribution, "library_share": attribution.library_us / total_us if total_us else 0.0}


def lack_of_kernel_work(attribution: Attribution) -> Failure | None:
    if attribution.left <= MOST_WORK_LEFT:
        return None
    names = ", ".join(operator.name for operator in attribution.operators[:NAMED_OPERATORS])
    whose = f"Over {MOST_WORK_LEFT:.0%} of the work is done by library code ({names})"
    cause = whose if names else "The work is not done by the submission's own kernels"
    return Failure("rejected", f"The result is right. {cause}. Only the work of your own kernels is paid.", "run")
