"""A verdict in words, for the model. Pure."""

import re

from agent_env.records import Attribution, Bound, Status, Verdict
from agent_env.tools.advice import describe_advice
from agent_env.tools.units import format_amount, format_time

MAX_CHARS = 1900
HEADLINES = {
    "incorrect": "Incorrect.",
    "compile_error": "Compile error.",
    "runtime_error": "Runtime error.",
    "timeout": "Timeout.",
    "rejected": "Rejected.",
    "task_error": "Task error: this task can't be scored, whatever is submitted:",
    "not_run": "Not run.",
    "infra_error": "Infrastructure error: the submission was not measured, through no fault of its own.",
}
FORMS = {
    "eager": "",
    "eager_graph": " as a CUDA graph",
    "compile": " under torch.compile",
    "compile_graph": " under torch.compile, as a CUDA graph",
}
# A submission chooses part of this text, which ends up in terminals and datasets.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
SHOWN_OPERATORS = 8
FREE_WORK = {"fill": "allocation, views, fills", "copy": "copies, casts"}


def with_feedback(verdict: Verdict) -> Verdict:
    lines = [_success(verdict) if verdict.status == "correct" else describe_failure(verdict.status, verdict.cause)]
    if verdict.attribution and verdict.attribution.left:
        lines.append(_describe_work_left(verdict.attribution, verdict.status == "correct"))
    lines += [describe_bound(verdict.bound, verdict.bound_share)] if verdict.bound else []
    lines += describe_advice(verdict.advice, verdict.device) if verdict.advice else []
    return verdict.model_copy(update={"feedback": short_and_plain("\n".join(lines))})


def short_and_plain(text: str, max_chars: int = MAX_CHARS) -> str:
    """Half of a surrogate pair is spelt out, since it could be neither sent nor stored."""
    text = CONTROL_CHARACTERS.sub("", text).encode(errors="backslashreplace").decode()
    return text if len(text) <= max_chars else f"{text[:max_chars]} [cut]"


def _success(verdict: Verdict) -> str:
    assert verdict.baseline
    reference = format_time(verdict.baseline.call_us)
    how = FORMS[verdict.baseline_mode or "eager"]
    if not verdict.kernel:
        return f"Fit to be scored. The reference takes {reference} a call{how}."
    kernel = format_time(verdict.kernel.call_us)
    return f"Correct. Speedup {verdict.speedup:,.2f}x: {kernel} a call, against {reference} for the reference{how}."


def _describe_work_left(attribution: Attribution, is_paid: bool) -> str:
    operators = [f"{each.name} {format_time(each.call_us)}" for each in attribution.operators[:SHOWN_OPERATORS]]
    more = len(attribution.operators) - len(operators)
    sentences = [f"{attribution.left:.0%} of the work is left to libraries, so this earns only a small part."] * is_paid
    sentences += [f"In library code: {', '.join(operators)}{f' and {more} more' * bool(more)}."] * bool(operators)
    free = ", ".join(FREE_WORK.get(kind, kind) for kind in attribution.free)
    return " ".join([*sentences, f"Free on this task: {free}. The rest is for your own kernels."])


def describe_bound(bound: Bound, share: float | None) -> str:
    cause = {
        "memory": f"to move {format_amount(bound.bytes, 'B')}",
        "arithmetic": f"for {format_amount(bound.flops, 'FLOP')} of matrix products",
        "launch": "for one launch",
    }[bound.limit]
    text = f"Lower bound on this device: {format_time(bound.call_us)}, {cause}."
    if share is None:
        return text
    return f"{text} The kernel is at {_percent(min(share, 1.0))} of that speed."


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def describe_failure(status: Status, cause: str) -> str:
    if status == "task_error":
        return " ".join([HEADLINES[status], *cause.split()])
    return HEADLINES[status] + ("\n" if "\n" in cause else " ") + cause
