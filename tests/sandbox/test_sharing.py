"""How workers share a device, and what they keep ready."""

import fcntl
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from agent_env import KernelEnv, Limits
from agent_env.records import Failure
from agent_env.sandbox.contract.messages import EvaluationResult
from agent_env.sandbox.contract.slots import MAX_JUDGES, slots_of
from agent_env.sandbox.host.launch import FREE_UIDS, MAX_JOBS
from agent_env.sandbox.judge.evaluation import FIRST_CALLS
from agent_env.sandbox.worker.device_lock import DeviceLock
from agent_env.sandbox.worker.evaluations import Evaluated
from agent_env.sandbox.worker.runners import Runners
from agent_env.sandbox.worker.stages import evaluate
from agent_env.sandbox.worker.task_queue import MOST_IN_A_ROW
from agent_env.sandbox.worker.zygote import Warm
from tests.kernels import behaviour, drift_task, new_canary, solution, task
from tests.rigs.processes import dawdler, named, parents, slow_to_import, start_of, state_of, wait_until


def test_the_largest_workers_users_fit_in_its_block():
    assert slots_of(SimpleNamespace(jobs=MAX_JOBS, first_uid=0))[-1].uid < FREE_UIDS.step


def test_other_work_is_paused_for_rounds_and_a_slow_kernel_cannot_prolong_that(cpu):
    importing, name = slow_to_import()
    sleeper = new_canary()[:15]
    slow = f"""
    import ctypes, itertools
    calls = itertools.count()

    class ModelNew(Honest):
        def forward(self, x):
            if next(calls) == {FIRST_CALLS + 2}:
                ctypes.CDLL(None).prctl(15, {sleeper.encode()!r})
                time.sleep(4)
                ctypes.CDLL(None).prctl(15, b"awake")
            return super().forward(x)
    """
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(cpu.score, drift_task(), importing)
        (discovery,) = wait_until(lambda: named(name))
        timed, states = pool.submit(cpu.score, drift_task(), behaviour(slow)), []
        wait_until(lambda: named(sleeper))
        wait_until(lambda: states.append(state_of(discovery)) or not named(sleeper))
        wait_until(timed.done)
        afterwards = state_of(discovery)
        os.kill(discovery, signal.SIGKILL)
        killed = {discovery}
        for _ in range(2):
            (runner,) = wait_until(lambda: set(named(name)) - killed)
            os.kill(runner, signal.SIGKILL)
            killed.add(runner)
    assert (timed.result().status, waiting.result().status, afterwards) == ("correct", "runtime_error", "S")
    assert (states[0], states[3 * len(states) // 4]) == ("T", "S")


def test_the_death_of_the_waiting_runner_is_nobodys_fault(envs, sandbox):
    env, (code, name) = envs(sandbox=sandbox), dawdler(0.5)
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(env.score, drift_task(), code)
        (runner,) = wait_until(lambda: named(name))
        zygote = parents()[runner]
        assert pending.result().status == "correct"
    waiting = max((pid for pid, parent in parents().items() if parent == zygote), key=start_of)
    os.kill(waiting, signal.SIGKILL)
    assert env.score(drift_task(), behaviour()).status == "correct"


@pytest.mark.parametrize("usable", [True, False])
def test_a_next_runner_that_cannot_start_cuda_is_ended_only_after_the_one_before(usable):
    runners = Runners(processes := Mock())
    (process := processes.spawn.return_value).channel.receive.return_value = Warm(usable=usable)
    runners.prepare("cuda")
    runners.await_start()
    assert (process.channel.receive.call_count, process.end.called) == (1, False)
    runners.settle()
    runners.prepare("cuda")
    assert (process.end.called, processes.spawn.call_count) == (not usable, 2 - usable)


def test_a_task_keeps_its_weights_and_baseline_when_its_judge_makes_room(cpu):
    weight = "self.w = nn.Parameter(torch.randn(64))"
    scaled, code = task("return x * self.w", init=weight), solution("return affine(x, self.w)", init=weight)
    first = cpu.score(scaled, code)
    for number in range(MAX_JUDGES):
        assert cpu.validate(task(f"return x + {number + 1}", inputs="torch.randn(4)")).status == "correct"
    second = cpu.score(scaled, code)
    assert (second.status, second.baseline, second.seeds.weights) == ("correct", first.baseline, first.seeds.weights)
    assert cpu.score(scaled, solution("return own(x)", init=weight)).status == "incorrect"


def runners_used(env, reference, code, name):
    with ThreadPoolExecutor() as pool:
        pending, runners = pool.submit(env.score, reference, code), set()
        wait_until(lambda: runners.update(named(name)) or pending.done())
    assert pending.result().reward == 0
    return len(runners)


def claims_to_lack_memory(device):
    name = new_canary()[:15]
    forward = f"import ctypes, time; ctypes.CDLL(None).prctl(15, b{name!r}); time.sleep(0.5); exit('out of memory')"
    return solution(forward, device=device), name


def test_a_kernel_cannot_evict_the_other_judges_by_saying_that_it_lacks_memory(envs, device):
    envs(device).validate(task("return x + 1", inputs="torch.randn(4)"))
    assert runners_used(envs(device), task("return x * 2"), *claims_to_lack_memory(device)) == 1


@pytest.mark.parametrize(
    ("memory", "judges_used"),
    [
        ({}, ["of"]),
        ({"memory_was_pooled": True}, ["of", "without_pools"]),
        ({"memory_was_pooled": True, "memory_was_scarce": True}, ["of", "alone"]),
    ],
)
def test_a_kernel_that_lacks_memory_is_given_only_what_may_have_been_in_its_way(memory, judges_used):
    failure = Failure("runtime_error", "CUDA out of memory.", "run")
    state = Mock(limits=Limits())
    state.worker.evaluator.runners.probes.slowdown_now.return_value = None
    state.worker.evaluator.run.return_value = Evaluated(
        EvaluationResult(failure=failure, **memory), None, None, failure, was_killed=False
    )
    for method in judges_used:
        getattr(state.worker.judges, method).return_value.profile.slow_call_s = 0.0
    assert evaluate._run_submission(state).failure == failure
    assert [name for name, *_ in state.worker.judges.method_calls] == judges_used


@pytest.mark.gpu
def test_where_memory_is_scarce_it_is_tried_again_without_them(envs):
    env = envs("cuda")
    fifth = env.machine().gpu.memory_bytes // 5
    greedy = task(f"return x + x.new_ones({fifth // 4}).max()")
    assert env.validate(greedy).status == env.validate(task("return x + 1", inputs="torch.randn(4)")).status
    assert runners_used(env, greedy, *claims_to_lack_memory("cuda")) == 2


@pytest.mark.parametrize(
    ("error", "status", "controls"), [("SyntaxError", "compile_error", 0), ("OSError", "runtime_error", 1)]
)
def test_the_reference_runs_after_a_failure_that_could_be_the_devices(envs, tmp_path, error, status, controls):
    noted = task("return x * 2", extra=f"if __name__ != 'task': print(file=open({str(tmp_path / 'runs')!r}, 'a'))")
    env = envs(sandbox="none")
    assert env.validate(noted).status == "correct"
    (tmp_path / "runs").write_text("")
    assert env.score(noted, solution(f"raise {error}")).status == status
    assert (tmp_path / "runs").read_text() == "\n" * controls


def test_a_reference_that_fails_as_a_submission_is_found_out_once(envs, device):
    fails_there = task("assert __name__ == 'task', secrets.token_hex(); return x * 2", extra="import secrets")
    first, second = (envs(device).validate(fails_there) for _ in range(2))
    assert (first.status, "fails as a submission" in first.cause) == ("task_error", True)
    assert second.cause == first.cause


def test_another_process_gets_the_device_only_after_the_judges_have_rested(tmp_path, monkeypatch):
    events, real, setup = [], fcntl.flock, SimpleNamespace(key="task", device="cpu")
    monkeypatch.setattr(fcntl, "flock", lambda fd, how: (how == fcntl.LOCK_UN and events.append("free"), real(fd, how)))

    def wait():
        with lock.hold(setup, 1):
            pass

    with open(tmp_path / "lock", "w") as file:
        lock = DeviceLock([file.fileno()], lambda goes_on: events.append("kept" if goes_on else "rest"), print)
        with ThreadPoolExecutor(MOST_IN_A_ROW + 1) as pool, lock.hold(setup, 0):
            for _ in range(MOST_IN_A_ROW + 1):
                pool.submit(wait)
            wait_until(lambda: len(lock._queue._waiting) > MOST_IN_A_ROW)
    assert events == [*["kept"] * (MOST_IN_A_ROW - 1), "rest", "free", "kept", "rest", "free"]


@pytest.mark.slow
def test_a_long_wait_for_the_device_is_told(caplog):
    with KernelEnv(device="cpu", sandbox="local") as env, ThreadPoolExecutor() as pool:
        env.machine()
        with open("/tmp/agent-env-cpu.lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            pending = pool.submit(env.validate, task("return x * 2"))
            wait_until(lambda: "Waiting for the CPU" in caplog.text)
        assert pending.result().status == "correct"
