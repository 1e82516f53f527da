"""Reward formulas: the built-in ones by name, and the user's own."""

import inspect
import logging
import math
import pkgutil
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

from agent_env.errors import InputError
from agent_env.records import Payment, Verdict
from agent_env.reward import log_speedup_reward

log = logging.getLogger("agent_env")

RewardFunction = Callable[[Verdict], float | None] | Callable[[Verdict, str], float | None]
Reward = str | RewardFunction
"""As a user gives it: a name, `module:function`, or the function."""
DEFAULT = "default"
"""Chooses no formula, so what an environment or a run pays stands. A new environment pays by `kernel_work`."""


def kernel_work(verdict: Verdict) -> float | None:
    return verdict.reward


def log_speedup(verdict: Verdict) -> float:
    return 0.0 if verdict.speedup is None else log_speedup_reward(verdict.speedup)


def kevin(verdict: Verdict) -> float:
    return 0.0 if verdict.speedup is None else 0.3 + verdict.speedup


def dr_kernel(verdict: Verdict) -> float:
    """Its coverage is the share of the work that is not left to libraries, since a kernel's own time can be padded."""
    if verdict.speedup is None:
        return 0.0
    coverage = verdict.own_share or 0.0
    return 0.5 + 0.5 * min(verdict.speedup, 3) + 0.5 * coverage


FORMULAS: dict[str, RewardFunction] = {each.__name__: each for each in (kernel_work, log_speedup, kevin, dr_kernel)}


class Formula:
    """A reward function with its name, and the checks around a call of it."""

    def __init__(self, reward: Reward) -> None:
        self._given = reward
        self.name = reward if isinstance(reward, str) else _name_of(reward)
        self._function = _with_code(_load(reward) if isinstance(reward, str) else reward, self.name)

    def reward(self, verdict: Verdict, kernel_code: str) -> float | None:
        """The function never sees an unmeasured verdict, so none can turn that into 0."""
        if not verdict.measured:
            return None
        try:
            # A function that builds on `verdict.reward` gets the same value while scoring and in a stored run.
            reward = self._function(verdict.model_copy(update={"payment": None}), kernel_code)
        except Exception as error:  # the user's own code
            raise InputError(
                f"the reward formula failed on a verdict that is {verdict.status}: {error!r} in {self.name}"
            ) from error
        if reward is None:
            return None
        if not isinstance(reward, Real | float) or not math.isfinite(reward):
            raise InputError(f"a reward must be a finite number or None, and {self.name} gave {reward!r}")
        return float(reward)

    def paid(self, verdict: Verdict, kernel_code: str) -> Verdict:
        """The verdict, with this formula's reward as its own."""
        try:
            reward = self.reward(verdict, kernel_code)
        except InputError:
            if verdict.status == "correct":
                raise
            # An error masks the episode, so a model could escape its 0 with code that the function can't parse.
            log.exception("The reward formula %s failed, so a failed submission is paid 0.", self.name)
            reward = 0.0
        return verdict.model_copy(update={"payment": Payment(formula=self.name, reward=reward)})

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self._given,)


def find_formula(reward: Reward | None) -> Formula | None:
    """None if no formula is chosen."""
    return None if reward is None or reward == DEFAULT else Formula(reward)


def _load(name: str) -> Any:
    if name in FORMULAS:
        return FORMULAS[name]
    if ":" not in name:
        raise InputError(f"no reward is named {name!r}. Use {', '.join(FORMULAS)} or module:function.")
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # the user's own module
        hint = ". Is its folder on PYTHONPATH?" * isinstance(error, ModuleNotFoundError)
        raise InputError(f"can't load the reward {name}: {type(error).__name__}: {error}{hint}") from error


def _name_of(function: Any) -> str:
    """As it would be given on the command line, so that either way resumes a run."""
    if isinstance(function, partial):
        return _name_of(function.func)
    named = function if hasattr(function, "__qualname__") else type(function)
    return named.__name__ if function in FORMULAS.values() else f"{named.__module__}:{named.__qualname__}"


def _with_code(function: Any, name: str) -> Callable[[Verdict, str], object]:
    """Only a function that asks for the code gets it: a second parameter with a default may mean anything."""
    if not callable(function):
        raise InputError(f"the reward {name} is not a function")
    try:
        signature = inspect.signature(function)
    except ValueError:  # written in C, as `operator.attrgetter` is
        return lambda verdict, _: function(verdict)
    if "kernel_code" in signature.parameters and _accepts(signature, None, kernel_code=""):
        return lambda verdict, code: function(verdict, kernel_code=code)
    if _accepts(signature, None):
        return lambda verdict, _: function(verdict)
    if _accepts(signature, None, ""):
        return partial(function)
    raise InputError(f"the reward {name} must take (verdict) or (verdict, kernel_code), and takes {signature}")


def _accepts(signature: inspect.Signature, *arguments: object, **named: object) -> bool:
    try:
        signature.bind(*arguments, **named)
    except TypeError:
        return False
    return True


KERNEL_WORK = Formula(kernel_work)
