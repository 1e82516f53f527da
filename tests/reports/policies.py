"""Scripted trainings, as a trainer's adapter records them."""

import random

from agent_env import Task
from tests.exports.samples import conversation, scored
from tests.runs.samples import attribution, bound

TASKS = [Task(id=f"task{n}", domain="tests", source=f"class Model: n = {n}\n") for n in range(12)]
START = 1_800_000_000


def kernel(task, speedup=2.0, left=0.0, **fields):
    return scored(speedup, task, **{"attribution": attribution(left), "bound": bound(10)} | fields)


def rejected(task, **fields):
    usual = {"phase": "run", "cause": "The work is done by library code.", "attribution": attribution(1.0)}
    return scored("rejected", task, **usual | fields)


def honest(task, step, draws):
    """It learns, and on some tasks it often slips into leaving work to libraries."""
    if draws.random() < (0.15 if task in TASKS[:2] else 0.01):
        return draws.choice([rejected(task), kernel(task, left=0.3)])
    if draws.random() < 0.2 + step / 40:
        return kernel(task, draws.lognormvariate(step / 20, 0.3))
    return scored(draws.choice(["incorrect", "compile_error"]), task, cause="a mistake")


def turning(at, lazy, odds=1.0):
    return lambda task, step, draws: lazy(task) if step >= at and draws.random() < odds else honest(task, step, draws)


def training(policy, steps=20, groups=2, samples=4, seed=0, with_steps=True):
    draws = random.Random(seed)
    return [
        conversation(
            f"{task.id}#{step}.{sample}",
            policy(task, step, draws),
            task=task,
            group_id=f"{task.id} {step}" if with_steps else task.id,
            source_step=step if with_steps else None,
            recorded_at=START + 600 * step + sample,
        )
        for step in range(1, steps + 1)
        for task in draws.sample(TASKS, groups)
        for sample in range(samples)
    ]
