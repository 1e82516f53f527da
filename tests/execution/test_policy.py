"""Routing, retry, back-off and blame, which are the same for every transport."""

import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from agent_env import SetupError
from agent_env.execution.backoff import FRESH_STARTS, with_backoff
from agent_env.execution.executor import Executor
from agent_env.execution.pool import Handle, Pool, Unavailable, WorkerLost
from agent_env.execution.routing import choose
from agent_env.jobs import ScoreJob, ValidateJob
from agent_env.records import Failure, ScoringOptions
from tests.rigs.processes import wait_until
from tests.runs.samples import TASK, verdict

TASKS = [f"{number:064x}" for number in range(200)]
JOB = ScoreJob(task=TASK, kernel_code="pass")


class ScriptedHandle(Handle):
    """`script` gives the status for a job, or an exception to raise."""

    def __init__(self, name, script=lambda job: "correct", room=8):
        super().__init__(name, room)
        self.script, self.attempts = script, []

    def run(self, attempt):
        self.attempts.append(attempt)
        if isinstance(outcome := self.script(attempt.job), Exception):
            raise outcome
        return verdict(outcome, task=attempt.job.task, cause=self.name)


class FixedPool(Pool):
    capacity = 1

    def __init__(self, *handles, patience_s=0):
        super().__init__(ScoringOptions(device="cpu"), patience_s)
        self.handles = handles

    def machine(self):
        raise NotImplementedError

    def ready(self):
        return self.handles

    def close(self):
        self._stop_waiting()


def worker(name, load=0):
    return SimpleNamespace(name=name, load=load, room=8)


def test_a_worker_that_joins_takes_tasks_and_moves_no_others():
    workers, joined = [worker(name) for name in "abc"], worker("d")
    moves = [(choose(workers, task), choose([joined, *workers], task)) for task in TASKS]
    assert all(after is before or after is joined for before, after in moves)
    assert 30 < sum(after is joined for _, after in moves) < 70


def test_a_task_stays_with_its_worker_until_every_one_is_needed():
    pool = FixedPool(*map(ScriptedHandle, "abc"))
    with ExitStack() as held:
        chosen = "".join(held.enter_context(pool.turn(TASKS[0])).name for _ in range(24))
    assert chosen[0] == chosen[1] == chosen[2] != chosen[3]
    assert sorted(chosen) == sorted("abc" * 8)


def test_a_full_queue_makes_the_caller_wait():
    pool, entered = FixedPool(ScriptedHandle("a", room=1)), threading.Event()

    def enter():
        with pool.turn("0"):
            entered.set()

    with pool.turn("0"):
        threading.Thread(target=enter).start()
        assert not entered.wait(0.1)
    assert entered.wait(60)


def test_a_waiter_that_avoids_a_worker_keeps_no_other_from_it():
    pool = FixedPool(ScriptedHandle("a", room=1), ScriptedHandle("b", room=1))
    (a, b), entered = pool.handles, {"choosy": threading.Event(), "any": threading.Event()}

    def enter(name, avoided):
        with pool.turn("0", avoided):
            entered[name].set()

    with pool.turn("0", [a]):
        with pool.turn("0", [b]):
            for count, arguments in enumerate([("choosy", [a]), ("any", [])], 1):
                threading.Thread(target=enter, args=arguments).start()
                wait_until(lambda count=count: len(pool._changed._waiters) == count)
        assert entered["any"].wait(10)
    assert entered["choosy"].wait(10)


@pytest.mark.parametrize("fault", [WorkerLost("out of memory"), Unavailable("It doesn't start"), "infra_error"])
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_faulty_worker_costs_no_verdict_beside_a_sound_one(fault, names):
    faulty, sound = ScriptedHandle(names[0], lambda job: fault), ScriptedHandle(names[1])
    result = Executor(FixedPool(faulty, sound)).run(JOB)
    assert (result.status, result.cause) == ("correct", sound.name)
    assert len(faulty.attempts) <= 1


@pytest.mark.parametrize(
    ("is_fatal", "job", "status"),
    [
        (lambda job: job == JOB, JOB, "rejected"),
        (lambda job: job.task == TASK, JOB, "task_error"),
        (lambda job: job.task == TASK, ValidateJob(task=TASK), "task_error"),
        (lambda job: True, JOB, "infra_error"),
    ],
)
def test_controls_show_who_is_to_blame(is_fatal, job, status):
    handle = ScriptedHandle("a", lambda job: WorkerLost("gone") if is_fatal(job) else "correct")
    result = Executor(FixedPool(handle)).run(job)
    assert (result.status, result.task_id, bool(result.feedback)) == (status, TASK.id, True)
    assert [attempt.alone for attempt in handle.attempts[:5]] == [False, False, True, True, True]


def test_a_job_is_not_blamed_for_a_worker_that_is_unavailable():
    handle = ScriptedHandle("a", lambda job: Unavailable("It is down"))
    result = Executor(FixedPool(handle, patience_s=0.15)).run(JOB)
    assert (result.status, result.cause) == ("infra_error", "It is down (tried for 0.15 s).")
    assert len(handle.attempts) > 1 and len({attempt.id for attempt in handle.attempts}) == 1


def test_closing_ends_a_wait():
    pool = FixedPool(ScriptedHandle("a", lambda job: pool.close() or Unavailable("It is down")), patience_s=600)
    with pytest.raises(SetupError, match="closed"):
        Executor(pool).run(JOB)


def test_pauses_double_and_obey_the_worker():
    outcomes, pauses = [Unavailable("")] * 3 + [Unavailable("", retry_after_s=40)], []

    def work():
        if outcomes:
            raise outcomes.pop(0)
        return "done"

    assert with_backoff(work, 600, pauses.append, lambda _: None) == "done"
    assert all(least <= pause <= 1.5 * least for least, pause in zip([0.1, 0.2, 0.4, 40], pauses, strict=True))


def test_progress_renews_patience_only_a_few_times(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr("agent_env.execution.backoff.time", SimpleNamespace(monotonic=lambda: clock.now))

    def work():
        clock.now += 100
        raise Unavailable("It failed", had_progress=True)

    with pytest.raises(Failure):
        with_backoff(work, 10, lambda _: None, lambda _: None)
    assert clock.now == 100 * (FRESH_STARTS + 2)
