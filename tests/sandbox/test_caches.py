"""The same request gets the same verdict, and only what is sure to recur is kept."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_env import KernelEnv
from agent_env.execution.verdict_cache import VerdictCache
from agent_env.records import Seeds
from agent_env.sandbox.contract.disk_cache import DiskCache
from tests.kernels import behaviour, drift_task, new_canary
from tests.rigs.processes import wait_until
from tests.runs.samples import TASK, timing, verdict

CODE = "def f(x):\n    return 'a  # b'\n"


class Counting:
    def __init__(self, status="correct", **fields):
        self.status, self.fields, self.calls = status, fields, 0

    def __call__(self):
        self.calls += 1
        return verdict(self.status, speedup=self.calls, seeds=Seeds(weights=0, inputs=self.calls), **self.fields)


@pytest.fixture
def cache(tmp_path):
    return VerdictCache(tmp_path, lambda: "a machine")


def test_a_verdict_is_kept_on_disk_for_its_code_task_and_context(cache, tmp_path):
    score = Counting()
    assert not cache.get(TASK, CODE, score).cached
    renamed = TASK.model_copy(update={"id": "renamed"})
    again = VerdictCache(tmp_path, lambda: "a machine").get(renamed, CODE, score)
    assert (again.cached, again.speedup, again.task_id) == (True, 1, "renamed")
    cache.get(TASK.model_copy(update={"source": "other"}), CODE, score)
    VerdictCache(tmp_path, lambda: "another machine").get(TASK, CODE, score)
    assert score.calls == 3


@pytest.mark.parametrize(
    ("code", "same"),
    [
        ("# try again\n\ndef f( x ):  # please\r\n  return 'a  # b'", True),
        (CODE.replace("# b", "# c"), False),
        (CODE.replace("    ", ""), False),
        (f"# a lone return ends this comment\rraise SystemExit\n{CODE}", False),
        (f"# coding: no-such\n{CODE}", False),
        (f"{CODE}'''", False),
        (CODE.replace("    ", "\t"), False),
        (f"{CODE}# type: (Tensor) -> Tensor", False),
    ],
)
def test_comments_and_spacing_do_not_reroll_the_timer(cache, code, same):
    cache.get(TASK, CODE, score := Counting())
    assert cache.get(TASK, code, score).cached == same


def test_a_failure_is_kept_for_its_exact_lines(cache):
    score = Counting("incorrect")
    assert [cache.get(TASK, code, score).cached for code in (CODE, CODE, f"\n{CODE}")] == [False, True, False]


@pytest.mark.parametrize("status", ["infra_error", "not_run", "task_error", "timeout", "runtime_error"])
def test_what_may_be_the_machines_doing_is_not_kept(cache, status):
    score = Counting(status)
    assert [cache.get(TASK, CODE, score).cached for _ in range(2)] == [False, False]


def test_a_disturbed_timing_is_not_kept(cache):
    disturbed = verdict().model_copy(update={"kernel": timing(100).model_copy(update={"probe_slowdown": 2})})
    assert [cache.get(TASK, CODE, lambda: disturbed).cached for _ in range(2)] == [False, False]


def test_requests_in_flight_are_merged(cache):
    score, release = Counting("timeout"), threading.Event()
    with ThreadPoolExecutor(4) as pool:
        pending = [pool.submit(cache.get, TASK, CODE, lambda: release.wait() and score()) for _ in range(4)]
        wait_until(lambda: any(len(first._condition._waiters) == 3 for first in list(cache._in_flight.values())))
        release.set()
    assert (score.calls, sorted(each.result().cached for each in pending)) == (1, [False, True, True, True])


def test_the_first_of_two_processes_decides(cache, tmp_path):
    score, other = Counting(), VerdictCache(tmp_path, lambda: "a machine")
    assert cache.get(TASK, CODE, lambda: other.get(TASK, CODE, score) and score()).speedup == 1


def test_a_damaged_entry_is_measured_again(cache, tmp_path):
    cache.get(TASK, CODE, score := Counting())
    (entry,) = tmp_path.glob("*/*")
    entry.write_text("{")
    assert [cache.get(TASK, CODE, score).speedup for _ in range(2)] == [2, 2]


def test_a_cache_stays_within_its_size_and_drops_the_least_used(tmp_path):
    disk = DiskCache(tmp_path / "cache", max_mb=1)
    for number in range(8):
        disk.add(str(number), bytes(300_000))
        os.utime(disk.folder / str(number), (number, number))
        assert disk.get("0")
    assert sorted(os.listdir(disk.folder)) == ["0", "6", "7"]


def test_a_real_submission_is_timed_once_unless_the_caches_are_off(cpu):
    code = behaviour(f"class ModelNew(Honest): name = {new_canary()!r}")
    cpu.score(drift_task(), code)
    with KernelEnv(device="cpu", sandbox="local") as env:
        first, second = env.score(drift_task(), code), env.score(drift_task(), f"{code}  # once more")
    assert (first.status, first.cached, first.builds[0].cached) == ("correct", False, True)
    assert second == first.model_copy(update={"cached": True})
    with KernelEnv(device="cpu", sandbox="local", reuse="none") as env:
        fresh = env.score(drift_task(), code)
    assert (fresh.status, fresh.cached, fresh.builds[0].cached) == ("correct", False, False)


@pytest.mark.slow
def test_another_triton_measures_again(tmp_path, monkeypatch):
    code, verdicts = behaviour(f"class ModelNew(Honest): name = {new_canary()!r}"), []
    for version in ("1.0", "2.0"):
        (metadata := tmp_path / version / f"triton-{version}.dist-info/METADATA").parent.mkdir(parents=True)
        metadata.write_text(f"Name: triton\nVersion: {version}\n")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / version))
        with KernelEnv(device="cpu", sandbox="local", reuse="all") as env:
            verdicts.append(env.score(drift_task(), code))
    assert [(each.status, each.machine.triton, each.cached) for each in verdicts] == [
        ("correct", "1.0", False),
        ("correct", "2.0", False),
    ]
