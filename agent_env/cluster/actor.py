"""What runs on a node. Its worker hangs on a socket of this process, and so ends with it, however it ends."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import ray

from agent_env.cluster.profile_store import ClusterStore
from agent_env.errors import SetupError
from agent_env.execution.executor import Executor
from agent_env.execution.pool import Attempt
from agent_env.execution.turns import Turns
from agent_env.jobs import Result
from agent_env.records import Machine, ScoringOptions
from agent_env.sandbox.host.image import source_digest
from agent_env.sandbox.host.pool import local_executor
from agent_env.version import VERSION

MakeExecutor = Callable[[int], Executor]
"""From the number of jobs."""


def node_executor(options: ScoringOptions, jobs: int) -> Executor:
    return local_executor(options, jobs, ClusterStore(options.reuse))


def code_version() -> str:
    return f"{VERSION} {source_digest()}"


class ScoringActor:
    def __init__(self, make_executor: MakeExecutor, jobs: int) -> None:
        # Ray sets this too, but trainers often tell it not to, and the executor would then take their GPUs.
        self._gpus = [str(each) for each in ray.get_gpu_ids()]
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(self._gpus)
        self._executor, self._turns = make_executor(jobs), Turns()

    # These two have threads of their own, so that other callers' submissions can't keep them waiting.
    @ray.method(concurrency_group="pings")
    def ping(self) -> None:
        pass

    @ray.method(concurrency_group="descriptions")
    def machine(self, callers_version: str) -> Machine:
        if code_version() != callers_version:
            raise SetupError("it has another version of agent-env")
        machine = self._executor.machine()
        if self._gpus and not machine.gpu:
            raise SetupError("Ray gave it a GPU that torch can't use. Run `agent-env doctor` there.")
        return machine

    def run(self, attempt: Attempt[Result]) -> Iterator[Result | None]:
        """None first, once it is under way: a job that was only waiting can't be what ended the actor."""
        with self._turns.take(attempt.alone):
            yield None
            result = self._executor.run(attempt.job)
        yield result


RemoteActor: Any = ray.remote(concurrency_groups={"pings": 1, "descriptions": 1})(ScoringActor)  # type: ignore[call-overload]
