"""Calls a built-in tool on the workers of an environment that the tests share."""

from agent_env.env import settings_of, target_of
from agent_env.episode import Episode
from agent_env.sandbox.contract.control import control_task
from agent_env.tools.registry import ToolRegistry

TOOLS = ["compile_kernel", "run_python", "profile_kernel"]


def episode_on(env, task=None):
    settings, running, tools = settings_of(env), env._start(), ToolRegistry.adding(TOOLS)
    executing = running.executor, running.threads
    return Episode(
        task or control_task(), target_of(env), settings.rules, settings.scoring, *executing, tools, settings.formula
    )


def answer(env, name, task=None, **arguments):
    """Without its line on the budget, and with its cost."""
    step = episode_on(env, task).call(name, arguments)
    print(step.observation, step.cost)
    return step.observation.partition("\nCalls of this tool left")[0], step.cost
