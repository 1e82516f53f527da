"""Which forms of a reference count, who times them, and how that is started without anyone waiting."""

import threading
from types import SimpleNamespace

import pytest

from agent_env import InputError, KernelEnv, Limits
from agent_env.env import settings_of
from agent_env.sandbox.host.profile_store import MemoryStore
from agent_env.sandbox.worker import lease
from agent_env.sandbox.worker.background import Background
from agent_env.sandbox.worker.baselines import forms_of, quickest
from agent_env.sandbox.worker.profiles import FormResult, Profiles, TaskProfile, TaskSetup
from agent_env.trainers.prompts import prompts_for
from tests.exports.samples import machine
from tests.rigs.processes import wait_until
from tests.runs.samples import TASK, timing
from tests.serving.rig import InThread

SETUP, LEFT_OUT = TaskSetup(TASK, "cuda", False), FormResult(left_out="it took too long")


def timed(call_us):
    return FormResult(timing=timing(call_us))


@pytest.fixture
def ask():
    store = MemoryStore()
    return lambda key, offer: store.get(key) if offer is None else store.add(key, offer)


def test_the_quickest_form_that_is_not_left_out_counts():
    assert quickest({"eager": timed(90), "eager_graph": timed(20), "compile": LEFT_OUT}) == "eager_graph"
    assert quickest({"compile": LEFT_OUT}) is None


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("baseline", ["eager", "compile", "best"])
def test_the_prompt_names_the_forms_that_count(scorer, baseline, device):
    prompt, forms = (
        KernelEnv(device=device, baseline=baseline).reset(TASK).messages[0]["content"],
        forms_of(baseline, device),
    )
    line = next(line for line in prompt.splitlines() if "than the reference" in line)
    assert ("torch.compile" in line, "CUDA graph" in line) == ("compile" in forms, "eager_graph" in forms)


def test_the_default_is_the_best_unless_the_variable_says_otherwise(monkeypatch):
    def baseline(**options):
        return settings_of(KernelEnv(**options)).scoring.baseline

    assert (baseline(), baseline(baseline="compile")) == ("eager", "compile")
    monkeypatch.setenv("AGENT_ENV_BASELINE", "quickest")
    with pytest.raises(InputError, match="AGENT_ENV_BASELINE must be one of"):
        baseline()
    monkeypatch.delenv("AGENT_ENV_BASELINE")
    assert baseline() == "best"


def test_the_first_result_for_a_form_stands_and_a_failure_only_under_its_limits(ask):
    def result(offer, admission=b"same", **limits):
        profiles, profile = Profiles(machine("H100"), Limits(**limits), ask), TaskProfile(admission)
        profiles.add_form(SETUP, profile, "compile", offer)
        return profile.forms["compile"]

    assert [result(LEFT_OUT), result(timed(50), run_s=5)] == [LEFT_OUT, LEFT_OUT]
    assert [result(timed(60), b"other", compile_s=600), result(timed(70), b"other")] == [timed(60), timed(60)]
    assert result(timed(50), compile_s=600) == timed(50)


def test_a_lease_has_one_holder_until_that_stops_renewing_it(ask, monkeypatch):
    clock = SimpleNamespace(now=lease.TERM_S - 0.001)
    monkeypatch.setattr(lease, "time", SimpleNamespace(time=lambda: clock.now))
    monkeypatch.setattr(lease, "RENEWALS_PER_TERM", 1000)

    def is_free(key="work"):
        with lease.lease(ask, key) as is_ours:
            return is_ours

    with lease.lease(ask, "work") as is_ours:
        assert (is_ours, is_free(), is_free("other work")) == (True, False, True)
        for term in range(1, 4):
            clock.now += lease.TERM_S
            assert not is_free()
            wait_until(lambda term=term: ask(f"work {term + 1}", None))
    clock.now += 3 * lease.TERM_S
    assert is_free()


def test_background_work_is_not_started_twice_and_its_errors_are_told():
    gate, done, errors = threading.Event(), [], []
    background = Background(1, errors.append)
    background.start("first", gate.wait)
    for key in ("first", "second", "second"):
        background.start(key, lambda key=key: done.append(key))
    background.start("third", lambda: 1 / 0)
    gate.set()
    wait_until(lambda: errors)
    assert done == ["second"]


def test_reset_prepares_a_task_once_and_does_not_wait_for_the_worker(scorer):
    gate, run = threading.Event(), scorer.run
    scorer.run = lambda job: gate.wait(120) and run(job)
    with KernelEnv(device="cpu", baseline="best") as env:
        prompts_for(env, ["gcn_aggregate"], test_tasks=True, validate=False)
        for name in ("edge_dot", "edge_dot", "rbf_expansion"):
            env.reset(name)
        assert scorer.prepared == []
        gate.set()
        wait_until(lambda: "rbf_expansion" in scorer.prepared)
    assert scorer.prepared == ["edge_dot", "rbf_expansion"]


def test_a_clients_reset_reaches_the_servers_workers():
    server = InThread(baseline="best")
    try:
        with KernelEnv(server=server.url) as env:
            env.reset("edge_dot")
            assert wait_until(lambda: server.scorer.prepared) == ["edge_dot"]
            assert env.time_baseline("edge_dot").status == "correct"
        # A client of 0.1.0 refuses limits that it doesn't know.
        assert "compile_s" not in server.get("/v1/info").json()["terms"]["limits"]
        with pytest.raises(InputError, match=r"compile_s=120\.0, not 5"):
            KernelEnv(server=server.url, limits=Limits(compile_s=5)).machine()
    finally:
        server.stop()
