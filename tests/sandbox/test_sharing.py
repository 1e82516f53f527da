"""How workers share GPUs and cores, and what they keep ready."""

import fcntl
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from agent_env import KernelEnv
from agent_env.sandbox.contract.slots import MAX_JUDGES
from agent_env.sandbox.worker.cores import share_out
from tests.kernels import behaviour, drift_task, new_canary, solution, task
from tests.rigs.processes import dawdler, named, parents, wait_until


def test_nothing_builds_on_a_core_that_times_or_on_its_hyperthread():
    physical = [[number, number + 8] for number in range(8)]
    first, second = (share_out(physical, ordinal, 2) for ordinal in (0, 1))
    timers = [first.gpu_judge, first.gpu_runner, second.gpu_judge, second.gpu_runner]
    assert [sorted(cores) for cores in timers] == physical[:3:-1]
    assert sorted(first.building) == [0, 1, 2, 3, 8, 9, 10, 11]
    assert not {7, 15} & set(share_out(physical, 0, 0).building)


def test_a_small_machine_builds_everywhere():
    assert share_out([[0], [1]], 0, 1).building == (0, 1)


def state_of(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def test_other_work_is_paused_for_rounds_and_a_slow_kernel_cannot_prolong_that(cpu):
    name = new_canary()[:15]
    importing = f"import ctypes, time\nctypes.CDLL(None).prctl(15, b{name!r})\ntime.sleep(50)"
    slow = "class ModelNew(Honest):\n    def forward(self, x): return time.sleep(0.3) or super().forward(x)"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(cpu.score, drift_task(), importing)
        (discovery,) = wait_until(lambda: named(name))
        timed, states = pool.submit(cpu.score, drift_task(), behaviour(slow)), []
        wait_until(lambda: states.append(state_of(discovery)) or timed.done())
        afterwards = state_of(discovery)
        os.kill(discovery, signal.SIGKILL)
        killed = {discovery}
        for _ in range(2):
            (runner,) = wait_until(lambda: set(named(name)) - killed)
            os.kill(runner, signal.SIGKILL)
            killed.add(runner)
    assert (timed.result().status, waiting.result().status, afterwards) == ("correct", "runtime_error", "S")
    assert 0 < states.count("T") < len(states) / 2


def test_the_death_of_the_waiting_runner_is_nobodys_fault(envs, sandbox):
    env, (code, name) = envs(sandbox=sandbox), dawdler(0.5)
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(env.score, drift_task(), code)
        (runner,) = wait_until(lambda: named(name))
        zygote = parents()[runner]
        before = {pid for pid, parent in parents().items() if parent == zygote}
        assert pending.result().status == "correct"
    (waiting,) = {pid for pid, parent in parents().items() if parent == zygote} - before
    os.kill(waiting, signal.SIGKILL)
    assert env.score(drift_task(), behaviour()).status == "correct"


def test_a_task_keeps_its_weights_and_baseline_when_its_judge_makes_room(cpu):
    weight = "self.w = nn.Parameter(torch.randn(64))"
    scaled, code = task("return x * self.w", init=weight), solution("return own(x * self.w)", init=weight)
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


@pytest.mark.gpu
def test_where_memory_is_scarce_it_is_tried_again_without_them(envs):
    env = envs("cuda")
    fifth = env.machine().gpu.memory_bytes // 5
    greedy = task(f"return x + x.new_ones({fifth // 4}).max()")
    assert env.validate(greedy).status == env.validate(task("return x + 1", inputs="torch.randn(4)")).status
    assert runners_used(env, greedy, *claims_to_lack_memory("cuda")) == 2


def test_a_reference_that_fails_as_a_submission_is_found_out_once(envs, device):
    fails_there = task("assert __name__ == 'task', secrets.token_hex(); return x * 2", extra="import secrets")
    first, second = (envs(device).validate(fails_there) for _ in range(2))
    assert (first.status, "fails as a submission" in first.cause) == ("task_error", True)
    assert second.cause == first.cause


@pytest.mark.slow
def test_a_long_wait_for_the_device_is_told(caplog):
    with KernelEnv(device="cpu", sandbox="local") as env, ThreadPoolExecutor() as pool:
        env.machine()
        with open("/tmp/agent-env-cpu.lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            pending = pool.submit(env.validate, task("return x * 2"))
            wait_until(lambda: "Waiting for the CPU" in caplog.text)
        assert pending.result().status == "correct"
