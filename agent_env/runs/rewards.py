"""Reward formulas by name, and what a stored episode earns by one."""

import math
import pkgutil
from collections.abc import Callable
from numbers import Real

from agent_env.errors import InputError
from agent_env.records import Verdict
from agent_env.reward import OWN_FAULT, episode_reward
from agent_env.runs.records import StoredEpisode, StoredSubmission

Formula = Callable[[Verdict], float | None]


def default(verdict: Verdict) -> float | None:
    return verdict.reward


def kevin(verdict: Verdict) -> float:
    return 0.0 if verdict.speedup is None else 0.3 + verdict.speedup


def dr_kernel(verdict: Verdict) -> float:
    """The last term rests on the runner's word, so a submission can forge it."""
    if verdict.speedup is None:
        return 0.0
    coverage = 0.0 if verdict.library_share is None else 1 - verdict.library_share
    return 0.5 + 0.5 * min(verdict.speedup, 3) + 0.5 * coverage


FORMULAS: dict[str, Formula] = {"default": default, "kevin": kevin, "dr_kernel": dr_kernel}


def find_formula(formula: str | Formula) -> Formula:
    """One of ours by its name, or the user's as `module:function`."""
    if not isinstance(formula, str):
        return formula
    if formula in FORMULAS:
        return FORMULAS[formula]
    if ":" not in formula:
        raise InputError(f"no reward is named {formula!r}. Use {', '.join(FORMULAS)} or module:function.")
    try:
        found: Formula = pkgutil.resolve_name(formula)
    except Exception as error:  # the user's own module
        hint = ". Is its folder on PYTHONPATH?" * isinstance(error, ModuleNotFoundError)
        raise InputError(f"can't load the reward {formula}: {type(error).__name__}: {error}{hint}") from error
    if not callable(found):
        raise InputError(f"the reward {formula} is not a function")
    return found


def submission_reward(submission: StoredSubmission, formula: Formula = default) -> float | None:
    """A formula never sees an unmeasured verdict, so none can turn that into 0."""
    verdict = submission.verdict
    if not verdict or (verdict.status != "correct" and verdict.status not in OWN_FAULT):
        return None
    try:
        reward = formula(verdict)
    except Exception as error:  # the user's own code
        raise InputError(f"the reward formula failed on a verdict that is {verdict.status}: {error!r}") from error
    if reward is None:
        return None
    if not isinstance(reward, Real | float) or not math.isfinite(reward):
        raise InputError(f"a reward must be a finite number or None, and the formula gave {reward!r}")
    return float(reward)


def stored_episode_reward(episode: StoredEpisode, formula: Formula = default) -> float | None:
    if episode.outcome != "measured":
        return None
    return episode_reward([submission_reward(each, formula) for each in episode.submissions], episode.pay)
