"""A prompt dataset, an environment factory and a reward function for TRL's `GRPOTrainer`."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from datasets import Dataset
from trl.trainer.utils import get_callable_name, is_async_callable

from agent_env.env import KernelEnv, TaskName, with_reward
from agent_env.errors import InputError
from agent_env.formulas import DEFAULT, Reward
from agent_env.runs.folder import PathLike
from agent_env.runs.played import Origin
from agent_env.trainers.episode import EpisodeOutcome
from agent_env.trainers.prompts import prompts_for
from agent_env.trainers.recording import TrainerRecording
from agent_env.trainers.trl_environment import TrlEnvironment, new_environment

__all__ = ["environment_factory", "kernel_reward", "masked", "prompt_dataset"]

log = logging.getLogger("agent_env")

Rewards = list[float | None]


def prompt_dataset(
    env: KernelEnv, tasks: Iterable[TaskName] | None = None, *, test_tasks: bool = False, validate: bool = True
) -> Dataset:
    """A row for each task, whose prompt states `env`'s rules.

    Args:
        tasks: By default the built-in train split.
        test_tasks: Accept tasks of the test split, as for an evaluation set.
        validate: Check that each task is fit to be scored, and leave out those that are not, with a warning.
    """
    return Dataset.from_list(
        [
            {"prompt": prompt.messages, "task_id": prompt.task.id, "task": prompt.packed_task}
            for prompt in prompts_for(env, tasks, test_tasks=test_tasks, validate=validate)
        ]
    )


def environment_factory(
    env: KernelEnv, *, reward: Reward = DEFAULT, record: PathLike | None = None
) -> Callable[[], Any]:
    """For the trainer's argument of this name.

    Args:
        reward: A formula to pay by in place of `env`'s.
        record: A run folder, in which `kernel_reward` keeps every episode. All processes may name the same.
    """
    env = with_reward(env, reward)
    # Once training has begun, a scorer that can't start would only mask every episode.
    env.machine()
    return partial(new_environment, env, None if record is None else TrainerRecording(env, record, "trl"))


def kernel_reward(
    *,
    environments: Sequence[object] | None = None,
    log_metric: Callable[[str, float], None] | None = None,
    **batch: Any,
) -> Rewards:
    """For `reward_funcs`. None for an unmeasured episode, and for one of another environment."""
    outcomes = _outcomes(environments)
    ours = [outcome for outcome in outcomes if outcome]
    for cause in sorted({outcome.unmeasured_because for outcome in ours if outcome.reward is None}):
        log.warning("An unmeasured episode is masked. %s", cause)
    if ours and log_metric:
        # One by one, since TRL takes the mean over all processes, of which some may have no correct episode.
        for outcome in ours:
            for name, value in outcome.known_metrics().items():
                log_metric(f"kernel/{name}", value)
    _record(environments or (), batch)
    return [outcome.reward if outcome else None for outcome in outcomes]


def _record(environments: Sequence[object], batch: dict[str, Any]) -> None:
    played = defaultdict(list)
    for at, each in enumerate(environments):
        if isinstance(each, TrlEnvironment) and each._recording:
            # TRL counts a step once it is taken, and logs this batch's figures under that number.
            origin = Origin(step=batch["trainer_state"].global_step + 1)
            played[each._recording].append(
                each._episode.stored([*batch["prompts"][at], *batch["completions"][at]], origin)
            )
    for recording, episodes in played.items():
        recording.recorder().record(*episodes)


def masked(reward_func: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap each further reward function in this. TRL masks an episode only if all of them give it None."""

    def plain(**batch: Any) -> Rewards:
        return _mask(reward_func(**batch), batch.get("environments"))

    async def awaited(**batch: Any) -> Rewards:
        return _mask(await reward_func(**batch), batch.get("environments"))

    wrapped = awaited if is_async_callable(reward_func) else plain
    wrapped.__name__ = get_callable_name(reward_func)
    return wrapped


def _mask(rewards: Rewards, environments: Sequence[object] | None) -> Rewards:
    pairs = zip(_outcomes(environments), rewards, strict=True)
    return [None if outcome and outcome.reward is None else reward for outcome, reward in pairs]


def _outcomes(environments: Sequence[object] | None) -> list[EpisodeOutcome | None]:
    if environments is None:
        raise InputError("the trainer has no environments: pass it environment_factory=environment_factory(env)")
    return [each._episode.outcome() if isinstance(each, TrlEnvironment) else None for each in environments]
