"""Every worker measures a task's kernels against the same baseline, and that baseline was timed twice."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from agent_env import KernelEnv, Limits
from agent_env.execution.executor import Executor
from agent_env.execution.pool import Attempt
from agent_env.jobs import ValidateJob
from agent_env.records import ScoringOptions
from agent_env.sandbox.contract.messages import EvaluationResult
from agent_env.sandbox.host.pool import LocalPool
from agent_env.sandbox.host.profile_store import DiskStore, MemoryStore
from agent_env.sandbox.worker import judges, pause
from agent_env.sandbox.worker.baselines import MAX_TIMINGS, confirmed
from agent_env.sandbox.worker.evaluations import Evaluated
from agent_env.sandbox.worker.forms import FormTimer
from agent_env.sandbox.worker.profiles import FormResult, Profiles, TaskProfile, TaskSetup
from tests.exports.samples import machine
from tests.kernels import new_canary, solution, task
from tests.rigs.processes import descendants, wait_until
from tests.runs.samples import TASK, timing

WEIGHT = "self.w = nn.Parameter(torch.randn(64))"


def new_task():
    """No store has seen it, and its time is steady on a busy machine too."""
    return task("time.sleep(0.004); return x * self.w", init=WEIGHT, extra=f"import time  # {new_canary()}")


def profile_in(verdict):
    assert verdict.status == "correct", verdict.feedback
    return verdict.baseline, verdict.seeds.weights


@pytest.mark.parametrize(
    ("times_us", "expected"),
    [
        ([686], None),
        ([686, 947], None),
        ([700, 686], 686),
        ([947, 686, 700], 686),
        ([947, 950, 686], None),
        ([947, 950, 686, 960], 947),
        ([600, 700, 800, 900], None),
        ([5, 5.8], 5),
    ],
)
def test_a_baseline_is_the_quickest_timing_that_recurs(times_us, expected):
    found = confirmed([timing(each) for each in times_us])
    assert (found and found.call_us) == expected


@pytest.mark.parametrize(
    ("times_us", "expected"),
    [
        ({"eager_graph": [980], "compile": [400], "compile_graph": [395]}, [980, 400, 395]),
        ({"eager_graph": [90, 92], "compile": [61, 60], "compile_graph": [20, 20]}, [90, 60, 20]),
        ({"compile": [600, 400, 405], "compile_graph": [395]}, [400, 395]),
        ({"compile": [400, 401], "compile_graph": [-400, 20, 20]}, [400, 20]),
        ({"compile": [402, 400]}, [400]),
    ],
    ids=["busy", "bound by launches", "one slow timing", "disturbed", "no graph is wanted"],
)
def test_a_form_and_its_graph_confirm_each_other_if_they_agree(times_us, expected, monkeypatch):
    """A negative time stands for one that the probe found disturbed."""

    def run(_, form, alone):
        call_us = left[form].pop(0)
        found = timing(abs(call_us)).model_copy(update={"probe_slowdown": 3.0 if call_us < 0 else 1.0})
        return Evaluated(EvaluationResult(timing=found), None, None, None, False)

    monkeypatch.setattr(FormTimer, "_run", run)
    left, profile = {form: [*each] for form, each in times_us.items()}, TaskProfile()
    profile.forms["eager"] = FormResult(timing=timing(1000))
    profiles = SimpleNamespace(add_form=lambda _, profile, form, result: profile.forms.update({form: result}))
    worker = SimpleNamespace(evaluator=SimpleNamespace(limits=Limits()), profiles=profiles, lock=Mock())
    FormTimer(worker, TaskSetup(TASK, "cuda", tf32=False), profile, since=0).time(list(times_us))
    assert [profile.forms[form].timing.call_us for form in times_us] == expected
    assert not any(left.values())


class TimedWorker:
    """A worker's judges, whose reference takes the given times."""

    def __init__(self, store, *times_us, gpu="H100"):
        self.times_us = list(times_us)
        self.limits, self.processes = Limits(), None
        probes = SimpleNamespace(slowdown_now=lambda _: 2 if self.times_us[:1] in self.disturbed else 1)
        self.runners, self.disturbed = SimpleNamespace(prepare=lambda _: None, parked=(), probes=probes), []
        ask = lambda key, offer: store.get(key) if offer is None else store.add(key, offer)  # noqa: E731
        profiles = Profiles(machine(gpu), self.limits, ask)
        self.judges = judges.Judges(machine(gpu), self, profiles, SimpleNamespace(of=lambda _: None))
        self.before_timing = lambda: None

    def run_reference(self, judge, stages):
        if "time" not in stages:
            return SimpleNamespace(is_correct=True, result=EvaluationResult())
        self.before_timing()
        call_us = self.times_us.pop(0)
        return Evaluated(EvaluationResult(timing=timing(call_us), admission=b"%d" % call_us), None, None, None, False)

    def baseline(self, tf32=False):
        self.judges.adopt_stored_profile(setup := TaskSetup(TASK, "cuda", tf32))
        judge = self.judges.of(setup)
        assert judge.process.admission in (None, judge.profile.admission)
        return judge.profile.forms["eager"].timing.call_us


@pytest.fixture
def store(monkeypatch):
    def start_judge(setup, admission, processes, rates):
        return SimpleNamespace(admission=admission, exit_code=None, end=lambda: None)

    monkeypatch.setattr(judges, "start_judge", start_judge)
    return MemoryStore()


def test_an_outlier_is_not_stored(store):
    assert [TimedWorker(store, 947, 686, 690).baseline(), TimedWorker(store).baseline()] == [686, 686]


def test_disturbed_timings_do_not_confirm_each_other(store):
    worker = TimedWorker(store, 947, 950, 686, 690)
    worker.disturbed = [[947], [950]]
    assert worker.baseline() == 686


def test_timings_at_the_floor_only_count_if_they_stay_there(store):
    assert TimedWorker(store, 2, 2, 686, 690).baseline() == 686
    assert TimedWorker(MemoryStore(), 2, 2, 2, 9, 2).baseline() == 2


def test_a_baseline_that_never_recurs_is_not_stored_and_gives_way(store):
    erratic = TimedWorker(store, *(100 << number for number in range(MAX_TIMINGS)))
    assert [erratic.baseline(), erratic.baseline(), TimedWorker(store, 500, 500).baseline()] == [100, 100, 500]
    assert erratic.baseline() == 500


def test_a_worker_that_comes_second_takes_the_first_ones_profile(store):
    first, second = TimedWorker(store, 686, 690), TimedWorker(store, 947, 950)
    second.before_timing = first.baseline
    assert second.baseline() == 686
    assert second.judges.of(TaskSetup(TASK, "cuda", False)).process.admission == b"690"


def test_another_gpu_or_precision_has_its_own_profile(store):
    worker = TimedWorker(store, 686, 686, 300, 300)
    assert [worker.baseline(tf32) for tf32 in (False, True, False, True)] == [686, 300, 686, 300]
    assert TimedWorker(store, 1500, 1500, gpu="A100").baseline() == 1500


def test_a_damaged_entry_is_made_again(tmp_path):
    assert [DiskStore(tmp_path).add("key", entry) for entry in (b"first", b"second")] == [b"first", b"first"]
    (file,) = tmp_path.glob("*/*")
    file.write_bytes(file.read_bytes()[:-1])
    assert [DiskStore(tmp_path).get("key"), DiskStore(tmp_path).add("key", b"third")] == [None, b"third"]


def test_workers_agree_though_the_disk_takes_nothing(tmp_path):
    (tmp_path / "file").touch()
    store = DiskStore(tmp_path / "file")
    assert [store.add("key", entry) for entry in (b"first", b"second")] == [b"first", b"first"]


def test_two_workers_and_a_later_one_report_the_same_baseline(sandbox, device):
    reference = new_task()
    codes = [solution(f"return affine(x, self.w, 0 * {number})", init=WEIGHT, device=device) for number in range(4)]

    def scored(code, reuse="all"):
        with KernelEnv(device=device, sandbox=sandbox, reuse=reuse) as env:
            return profile_in(env.score(reference, code))

    with ThreadPoolExecutor() as threads:
        first, second = threads.map(scored, codes[:2])
    assert first == second == scored(codes[2])
    assert scored(codes[3], reuse="builds") != first


@pytest.mark.slow
def test_a_stored_profile_does_not_blame_a_kernel_for_a_reference_that_cannot_run_here():
    large = f"# {new_canary()}\nimport time\nif __name__ != 'task':\n    HELD = b'x' * (600 << 20)\n    time.sleep(0.3)"
    reference = task("time.sleep(0.004); return x * 2", extra=large)
    with KernelEnv(device="cpu", sandbox="local") as env:
        assert env.validate(reference).status == "correct"
    with KernelEnv(device="cpu", sandbox="local", limits=Limits(memory_mb=500)) as env:
        assert env.score(reference, solution("return own(x * 2)")).status == "task_error"


def test_only_a_submissions_rounds_are_cut_short_and_no_pause_spends_a_deadline(monkeypatch):
    clock, signals = SimpleNamespace(now=0), []
    monkeypatch.setattr(pause, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(pause, "os", SimpleNamespace(killpg=lambda pid, number: signals.append(number)))
    build = SimpleNamespace(pid=None, channel=SimpleNamespace(deadline=2))
    paused = pause.Pause(lambda: [build])
    for bounded in (True, False):
        paused.begin(bounded)
        for _ in range(5):
            clock.now += 1
            paused.watch()
        assert signals[-1] == (signal.SIGCONT if bounded else signal.SIGSTOP)
        paused.end()
    assert (signals[-1], build.channel.deadline) == (signal.SIGCONT, 2 + 1 + 5)
    paused.begin(bounded=True)
    build.channel.deadline = 100  # as when its caller sends it work during a pause
    paused.end()
    assert (build.channel.deadline, build.channel.grace_s) == (100, 0)


def test_a_restarted_worker_keeps_its_baseline_with_no_cache_on_disk(cpu, caplog):
    cpu.machine()
    others, job = descendants(os.getpid()), ValidateJob(task=new_task())
    pool = LocalPool(ScoringOptions(device="cpu", sandbox="local", reuse="builds"), None, MemoryStore())
    try:
        first = pool.ready()[0].run(Attempt(job, "", alone=False))
        for pid in descendants(os.getpid()) - others:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not descendants(os.getpid()) - others)
        assert Executor(pool).run(job).baseline == first.baseline
    finally:
        pool.close()
    assert "Restarting a worker" in caplog.text
