"""A timing that the machine disturbed is repeated, and a submission gets nothing out of that."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_env.records import Failure
from agent_env.sandbox.contract.messages import EvaluationResult
from agent_env.sandbox.host.cores import share_out
from agent_env.sandbox.host.topology import read_topology
from agent_env.sandbox.worker import disturbance
from agent_env.sandbox.worker.evaluations import Evaluated
from agent_env.sandbox.worker.probed_runs import repeated_if_disturbed
from tests.kernels import at_first_call, drift_task
from tests.rigs.processes import wait_until
from tests.runs.samples import timing

CALM, SLOW, WRONG = 1.0, 2.0, None


def paid(*runs):
    """Each run is the slowdown before it, its time, and the slowdown after it. All of them must be asked for."""
    script = [each for run in runs for each in run]

    def evaluate():
        call_us = script.pop(0)
        outcome = {"failure": Failure("incorrect", "")} if call_us is WRONG else {"timing": timing(call_us)}
        return Evaluated(EvaluationResult(**outcome), None, None, None, False)

    result = repeated_if_disturbed(SimpleNamespace(slowdown_now=lambda _: script.pop(0)), "cuda", evaluate).result
    assert not script
    return result.timing and (result.timing.call_us, result.timing.is_disturbed)


def test_a_calm_timing_is_taken_once():
    assert paid((CALM, 9000, 1.2)) == (9000, False)


@pytest.mark.parametrize("first", [(SLOW, 40, CALM), (CALM, 300, SLOW)], ids=["too quick", "too slow"])
def test_a_disturbed_timing_gives_way_to_a_calm_one(first):
    assert paid(first, (CALM, 100, CALM)) == (100, False)


@given(st.floats(90, 110))
def test_a_repeat_is_no_second_draw_of_the_noise(again_us):
    assert paid((CALM, 100, SLOW), (CALM, again_us, CALM)) == (100, False)


def test_a_machine_that_stays_disturbed_still_measures_and_not_by_the_quickest():
    assert paid((3, 100, 3), (SLOW, 200, SLOW), (4, 50, 4)) == (200, True)


def test_a_failure_is_never_repeated_and_stands_in_a_repeat_too():
    assert paid((SLOW, WRONG)) is paid((SLOW, 100, SLOW), (CALM, WRONG)) is None


def test_a_probe_that_cannot_be_timed_earns_no_repeat():
    assert paid((None, 100, None)) == (100, False)


@pytest.fixture
def slowdowns(monkeypatch):
    """From the times of one part of the probe, after twenty of 100 us, to what is concluded from them."""
    monkeypatch.setattr(disturbance, "time", SimpleNamespace(sleep=lambda _: None))

    def conclude(times_us):
        script, found = [100] * 20 + times_us, []
        probes = disturbance.Probes(lambda _: {"launches": 7, "memory": script.pop(0)})
        while script:
            found.append(probes.slowdown_now("cuda"))
        return found[20:]

    return conclude


def test_what_a_dead_runner_leaves_behind_passes_and_a_neighbour_does_not(slowdowns):
    assert slowdowns([900, 500, 100, 100]) == [1]
    assert slowdowns([300, 300, 100, 300]) == [3]


def test_a_lasting_change_becomes_the_usual(slowdowns):
    found = slowdowns([300] * 200)
    assert (found[0], found[-1]) == (3, 1)


NEIGHBOUR = {
    "cpu": "import os; os.sched_setaffinity(0, {}); print(flush=True)\nwhile True: pass",
    "cuda": "import torch; x = torch.zeros(1 << 28, device='cuda'); print(flush=True)\nwhile True: x.neg_()",
}


@contextmanager
def neighbours(device):
    code = NEIGHBOUR[device].format(share_out(read_topology(), [])[0].cpu_target)
    count = 6 if device == "cpu" else 1
    # In sessions of their own, as runners are, since Linux may share a core out by session.
    options = {"stdout": subprocess.PIPE, "start_new_session": True}
    started = [subprocess.Popen([sys.executable, "-c", code], **options) for _ in range(count)]
    try:
        yield [each.stdout.readline() for each in started]
    finally:
        for each in started:
            each.kill()
            each.communicate()


def counted(log, then, device):
    """Notes each of its runs in `log`."""
    return at_first_call(f"open({str(log)!r}, 'a').write('run ')\n{then}", device)


@pytest.mark.alone
def test_a_neighbour_that_comes_during_the_rounds_has_them_repeated(envs, device, tmp_path):
    env, log, gate = envs(device, "none"), tmp_path / "log", tmp_path / "gate"
    calm = env.score(drift_task(device), counted(os.devnull, "", device))
    code = counted(log, f"while not os.path.exists({str(gate)!r}): time.sleep(0.01)", device)
    with ThreadPoolExecutor(1) as thread:
        scored = thread.submit(env.score, drift_task(device), code)
        wait_until(log.exists)
        with neighbours(device):
            gate.touch()
            wait_until(lambda: scored.done() or log.read_text().count("run") > 1)
        verdict = scored.result()
    print(f"calm: {calm.kernel!r}\nrepeated: {verdict.kernel!r}\n{log.read_text()}")
    assert (verdict.status, log.read_text().count("run") > 1) == ("correct", True), verdict.feedback


@pytest.mark.gpu
@pytest.mark.alone
def test_a_submission_cannot_set_the_probe_off_with_what_it_leaves_behind(envs, tmp_path):
    hoards = "self.hoard = torch.ones(torch.cuda.mem_get_info()[0] * 3 // 4, dtype=torch.uint8, device='cuda')"
    verdict = envs("cuda", "none").score(drift_task("cuda"), counted(log := tmp_path / "log", hoards, "cuda"))
    print(verdict.feedback, repr(verdict.kernel))
    assert (verdict.status, log.read_text().split()) == ("correct", ["run"])
