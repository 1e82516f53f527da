"""What runs on a node. Its worker hangs on a socket of this process, and so ends with it, however it ends."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import ray

from agent_env.errors import SetupError
from agent_env.records import Machine, Task, Verdict
from agent_env.sandbox.host.image import image_name
from agent_env.sandbox.host.turns import Turns
from agent_env.scorer import Scorer
from agent_env.version import VERSION

MakeScorer = Callable[[int], Scorer]
"""From the number of jobs."""


def code_version() -> str:
    return f"{VERSION} {image_name()}"


class ScoringActor:
    def __init__(self, make_scorer: MakeScorer, jobs: int) -> None:
        # Ray sets this too, but trainers often tell it not to, and the scorer would then take their GPUs.
        self._gpus = [str(each) for each in ray.get_gpu_ids()]
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(self._gpus)
        self._scorer, self._turns = make_scorer(jobs), Turns()

    # These two have threads of their own, so that other callers' submissions can't keep them waiting.
    @ray.method(concurrency_group="pings")
    def ping(self) -> None:
        pass

    @ray.method(concurrency_group="descriptions")
    def machine(self, callers_version: str) -> Machine:
        if code_version() != callers_version:
            raise SetupError("it has another version of agent-env")
        machine = self._scorer.machine()
        if self._gpus and not machine.gpu:
            raise SetupError("Ray gave it a GPU that torch can't use. Run `agent-env doctor` there.")
        return machine

    def score(self, task: Task, code: str | None, alone: bool) -> Iterator[Verdict | None]:
        """None first, once it is under way: a submission that was only waiting can't be what ended the actor."""
        with self._turns.alone() if alone else self._turns.together():
            yield None
            verdict = self._scorer.validate(task) if code is None else self._scorer.score(task, code)
        yield verdict


RemoteActor: Any = ray.remote(concurrency_groups={"pings": 1, "descriptions": 1})(ScoringActor)  # type: ignore[call-overload]
