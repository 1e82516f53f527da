"""A verdict in words, for the model. Pure."""

import re

from agent_env.records import Verdict
from agent_env.tools.advice import describe_advice
from agent_env.tools.units import format_time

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
# A submission chooses part of this text, which ends up in terminals and datasets.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
NOTABLE_LIBRARY_SHARE = 0.2


def with_feedback(verdict: Verdict) -> Verdict:
    lines = [_success(verdict) if verdict.status == "correct" else _failure(verdict)]
    lines += describe_advice(verdict.advice, verdict.device) if verdict.advice else []
    return verdict.model_copy(update={"feedback": short_and_plain("\n".join(lines))})


def short_and_plain(text: str) -> str:
    """Half of a surrogate pair is spelt out, since it could be neither sent nor stored."""
    text = CONTROL_CHARACTERS.sub("", text).encode(errors="backslashreplace").decode()
    return text if len(text) <= MAX_CHARS else f"{text[:MAX_CHARS]} [cut]"


def _success(verdict: Verdict) -> str:
    assert verdict.baseline
    reference = format_time(verdict.baseline.call_us)
    how = " under torch.compile" * (verdict.baseline_mode == "compile")
    if not verdict.kernel:
        return f"Fit to be scored. The reference takes {reference} a call{how}."
    kernel = format_time(verdict.kernel.call_us)
    text = f"Correct. Speedup {verdict.speedup:,.2f}x: {kernel} a call, against {reference} for the reference{how}."
    if (share := verdict.library_share or 0) >= NOTABLE_LIBRARY_SHARE:
        text += f" About {share:.0%} of that time goes to PyTorch's own operators."
    return text


def _failure(verdict: Verdict) -> str:
    if verdict.status == "task_error":
        return " ".join([HEADLINES[verdict.status], *verdict.cause.split()])
    return HEADLINES[verdict.status] + ("\n" if "\n" in verdict.cause else " ") + verdict.cause
