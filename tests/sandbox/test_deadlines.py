"""A hang costs seconds, a slow start passes, and time that nobody would pay for is not free."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from agent_env.records import Timing
from agent_env.sandbox.contract.messages import Deadlines
from agent_env.sandbox.contract.rules import SCRIPT_STALL_S, STALL_S, stall_limit_s, warm_up_limit_s
from agent_env.sandbox.judge.deadlines import Overdue, RunnerTime
from agent_env.sandbox.worker.task_queue import MOST_IN_A_ROW, TaskQueue, next_in_line
from benchmarks.training_traffic import ENDLESS
from tests.kernels import at_first_call, behaviour, case, drift_task, solution, task
from tests.rigs.processes import dawdler, named, wait_until
from tests.tools.playing import answer

TUNES = f"""
ends = time.monotonic() + {STALL_S + 2}
while time.monotonic() < ends:
    super().forward(x)
"""


def endless(device):
    body = {"cpu": "float* o = out.data_ptr<float>();", "cuda": "if (i < n) out[i] = in[i] * by[i % width] + shift;"}
    loop = ENDLESS["cpp" if device == "cpu" else "cuda"]
    return solution("return affine(x, 2)", device=device).replace(body[device], body[device] + loop)


def test_an_endless_kernel_is_ended_long_before_the_limit_on_all_calls(envs, sandbox, device):
    env, doubling = envs(device, sandbox), task("return x * 2")
    verdict = env.score(doubling, endless(device))
    assert (verdict.status, verdict.cause) == ("timeout", "A kernel didn't return within 3 s.")
    assert env.score(doubling, solution("return affine(x, 2)", device=device)).status == "correct"


@pytest.mark.parametrize("tool", ["run_python", "profile_kernel"])
def test_so_is_one_that_a_tool_runs(envs, device, tool):
    call = f"\nModelNew()(torch.ones(4, 8, device={device!r}))"
    arguments = {"code": endless(device) + call} if tool == "run_python" else {"kernel_code": endless(device)}
    text, cost = answer(envs(device), tool, task("return x * 2"), **arguments)
    assert (cost.status, "didn't return within 10 s." in text) == ("timeout", True), text


def test_a_script_may_wait_for_longer_while_python_has_control(cpu):
    text, _ = answer(cpu, "run_python", code=f"import time; time.sleep({SCRIPT_STALL_S + 2})")
    assert text.startswith("It ran to its end.")


def test_tuning_may_take_longer_than_one_kernel(envs, device):
    verdict = envs(device).score(drift_task(device), at_first_call(TUNES, device))
    assert verdict.status == "correct", verdict.feedback


def test_a_first_call_cannot_hold_the_device_for_long(cpu):
    verdict = cpu.score(drift_task(), at_first_call("time.sleep(40)"))
    assert (verdict.status, "its first calls took more than" in verdict.cause) == ("timeout", True), verdict.cause


@pytest.mark.parametrize(("call_us", "passes"), [(20, False), (1e6, True)])
def test_the_time_in_all_must_fit_the_time_that_is_paid_for(call_us, passes):
    runner_time = RunnerTime(SimpleNamespace(), Deadlines(run_s=120, warm_up_s=15, stall_s=3), 0.1, lambda: 0.0)
    with runner_time.turn(calls=40):
        runner_time.used_s = 60
    timing = Timing(call_us=call_us, noise_us=0, alone_us=call_us, in_a_loop_us=None, calls_per_round=1, calls_timed=40)
    if passes:
        runner_time.require_time_was_timed(timing)
    else:
        with pytest.raises(Overdue, match="40 calls took 60 s"):
            runner_time.require_time_was_timed(timing)


def test_a_longer_limit_on_all_calls_lengthens_the_others():
    limits = [(stall_limit_s(run_s), warm_up_limit_s(run_s, False)) for run_s in (2, 10, 120, 600)]
    assert limits == [(2, 2), (3, 10), (3, 15), (15, 75)]
    assert warm_up_limit_s(120, compiles_at_launch=True) == 60


def test_what_needs_no_device_is_answered_while_others_wait_for_it(cpu):
    assert cpu.score(drift_task(), behaviour()).status == "correct"
    code, name = dawdler(4)
    with ThreadPoolExecutor() as pool:
        holder = pool.submit(cpu.score, drift_task(), code)
        wait_until(lambda: named(name))
        waiting = [pool.submit(cpu.score, drift_task(), behaviour(case("behaviours", "honest"))) for _ in range(3)]
        assert cpu.score(drift_task(), "def (").status == "compile_error"
        assert not holder.done()
    assert {each.result().status for each in (holder, *waiting)} == {"correct"}


def test_a_tasks_submissions_go_together_but_not_for_ever():
    assert next_in_line(["b", "a", "c"], last="a", in_a_row=1) == 1
    assert next_in_line(["b", "a", "c"], last="a", in_a_row=MOST_IN_A_ROW) == 0
    assert next_in_line(["b", "c"], last="a", in_a_row=1) == 0


def test_the_queue_serves_one_at_a_time_in_that_order():
    queue, served = TaskQueue(), []

    def wait(name, since):
        with queue.turn(name[0], since):
            served.append((name, queue.stays_with_the_task()))

    with ThreadPoolExecutor(6) as pool, queue.turn("a", 0):
        for count, (name, since) in enumerate({"b1": 2, "a1": 3, "c1": 4, "b2": 5, "a2": 6, "older": 1}.items(), 1):
            pool.submit(wait, name, since)
            wait_until(lambda count=count: len(queue._waiting) == count)
        assert not served
    assert served == [("a1", True), ("a2", False), ("older", False), ("b1", True), ("b2", False), ("c1", False)]
