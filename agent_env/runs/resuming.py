"""A run is resumed only under the rules that it began with, or its episodes could not be compared. Pure."""

import json
import math
from collections.abc import Iterator
from typing import Any

from agent_env.formulas import Formula
from agent_env.runs.records import Manifest, StoredEpisode


def why_not_resume(stored: Manifest, now: Manifest) -> str | None:
    """The text follows the folder's name."""
    if stored.kind != now.kind:
        return f"was written by {stored.kind}, so {now.kind} can't resume it. Name a new folder."
    if stored.judge_rules != now.judge_rules:
        return (
            f"was judged by version {stored.judge_rules} of the judge's rules, and would now be by version "
            f"{now.judge_rules}. Finish it with the agent-env that began it, or name a new folder. "
            "`agent-env rescore` judges its episodes again, into a new folder."
        )
    if stored.format != now.format:
        return f"is in format {stored.format}, which is only read now. Name a new folder."
    if stored.reward_formula != now.reward_formula:
        return (
            f"was paid by the reward formula {stored.reward_formula}, and would now be by {now.reward_formula}. "
            "Undo that, or name a new folder. A report or an export of it can use any formula."
        )
    if difference := next(_differences(stored.config, now.config, ""), None):
        return f"was started with another config: {difference}. Undo that, or name a new folder."
    return None


def why_formula_differs(episode: StoredEpisode, formula: Formula) -> str | None:
    """A function keeps its name when it is edited, so it is also held to what it has paid."""
    for submission in episode.submissions:
        if (verdict := submission.verdict) and verdict.payment:
            was, now = verdict.reward, formula.paid(verdict, submission.kernel_code).reward
            if was != now and (was is None or now is None or not math.isclose(was, now)):
                return (
                    f"was paid by another {formula.name}: a submission of {episode.id!r} earned {was}, and would now "
                    f"earn {now}. Undo the change to that formula, or name a new folder."
                )
    return None


def _differences(stored: Any, given: Any, path: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(given, dict):
        for key in stored | given:
            yield from _differences(stored.get(key), given.get(key), f"{path}.{key}" if path else key)
    elif stored != given:
        yield f"{path} was {json.dumps(stored)[:80]} and is now {json.dumps(given)[:80]}"
