"""`serve --record`."""

import itertools
import sqlite3
import threading
from collections import Counter
from contextlib import closing

import pytest

from agent_env import KernelEnv, export_run, report_run, rescore
from agent_env.runs.rewards import stored_episode_reward
from agent_env.sandbox.contract.control import control_task
from tests.rigs.processes import wait_until
from tests.runs.samples import TASK, stored, verdict
from tests.serving.process import serving
from tests.serving.rig import Http

PAID = verdict().reward


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def server(serve, run):
    return serve(record=run, submissions=2)


def start(server, task=TASK.id, **labels):
    return "/v1/episodes/" + server.post("/v1/episodes", {"task": task, **labels}).json()["id"]


def submit(server, episode, code):
    return server.post(f"{episode}/calls", {"name": "submit_kernel", "arguments": {"kernel_code": code}})


def test_a_bare_request_is_an_episode_that_every_reader_takes(server, run, tmp_path):
    for code in ("correct", "incorrect \ud800", "infra_error"):
        server.score(code, step=3, group="\N{SNOWMAN}")
    server.post("/v1/validate", {"task": TASK.id})
    with KernelEnv(server=server.url) as doctor:
        assert doctor.score(control_task(), "correct").status == "correct"
    episodes = stored(run)
    assert [stored_episode_reward(each) for each in episodes] == [PAID, 0, None]
    assert {(each.source_step, each.group_id) for each in episodes} == {(3, "square, step 3, \N{SNOWMAN}")}
    assert report_run(run, html=tmp_path / "page.html").runs[0].statuses.keys() == {
        "correct",
        "incorrect",
        "infra_error",
    }
    assert export_run(run, tmp_path / "pairs.jsonl", "dpo").rows == 1
    with KernelEnv(server=server.url) as env:
        rescore(env, [run], out=tmp_path / "again")
    assert PAID in [stored_episode_reward(each) for each in stored(tmp_path / "again")]


def test_an_episode_is_on_disk_after_each_call_and_is_paid_once_it_ends(server, run):
    episode = start(server, step=5)
    server.post(f"{episode}/calls", {"name": "submit_kernel", "arguments": "{"})
    submit(server, episode, "correct")
    [kept] = stored(run)
    assert (kept.stop_reason, stored_episode_reward(kept)) == ("under_way", None)
    server.request("DELETE", episode)
    [kept] = stored(run)
    assert (kept.stop_reason, stored_episode_reward(kept), kept.source_step) == ("model_stopped", PAID, 5)
    assert [turn.malformed_calls for turn in kept.turns] == [("{",), ()]
    assert kept.messages[kept.submissions[0].message + 1]["content"].startswith("Correct.")


def test_an_episode_that_spends_its_budget_needs_no_goodbye(server, run):
    episode = start(server)
    for code in ("incorrect", "correct", "correct too late"):
        submit(server, episode, code)
    [kept] = stored(run)
    assert (kept.stop_reason, len(kept.submissions), stored_episode_reward(kept)) == ("budget_spent", 2, PAID)


def test_a_failed_scorer_leaves_no_reward(server, run):
    failed = start(server)
    assert submit(server, failed, "raise").status == 503 and len(stored(run)) == 1
    server.request("DELETE", failed)
    assert [(each.stop_reason, stored_episode_reward(each)) for each in stored(run)] == [("scorer_error", None)]


def test_an_expired_episode_leaves_no_reward(serve, run):
    server = serve(record=run, idle_timeout=0.5)
    # On a busy machine an episode can expire before its first call.
    wait_until(lambda: submit(server, start(server), "correct").status == 200)
    wait_until(lambda: [each.stop_reason for each in stored(run) if each.submissions] == ["expired"])
    assert {stored_episode_reward(each) for each in stored(run)} == {None}


def test_a_session_of_nemo_gym_is_recorded(server, run):
    cookie = {"Cookie": server.post("/seed_session", {"kernel_task": TASK.id}).headers["set-cookie"].split(";")[0]}
    server.post("/submit_kernel", {"kernel_code": "correct"}, headers=cookie)
    paid = server.post("/verify", {"responses_create_params": {}, "response": {}}, headers=cookie).json()["reward"]
    assert [stored_episode_reward(each) for each in stored(run)] == [paid]


def test_a_session_that_is_closed_without_being_verified_has_no_reward(server, run):
    server.post("/seed_session", {"kernel_task": TASK.id, "resources_session_id": "a"})
    server.post("/close_session", {"resources_session_id": "a"})
    assert [(each.stop_reason, stored_episode_reward(each)) for each in stored(run)] == [("abandoned", None)]


def test_a_full_disk_fails_no_verdict_and_loses_none_once_there_is_room(server, run, monkeypatch, caplog):
    monkeypatch.setattr("agent_env.runs.recorder.RETRY_S", 0.05)
    monkeypatch.setattr("agent_env.runs.recorder.MOST_WAITING", 2)
    # SQLite then fails as it does when the disk is full.
    server.recorder._run._execute("PRAGMA max_page_count = 1")
    assert [server.score(f"correct {n}" + " " * 9000).json()["reward"] for n in range(3)] == [PAID] * 3
    assert [server.metric("episodes_unrecorded", state=state) for state in ("waiting", "lost")] == [2, 1]
    assert stored(run) == [] and caplog.text.count("disk is full") == 1
    server.recorder._run._execute("PRAGMA max_page_count = 1000")
    server.wait_for("episodes_unrecorded", 1)
    assert len(stored(run)) == 2


def test_a_disk_that_does_not_answer_holds_up_no_verdict(server, run, monkeypatch):
    monkeypatch.setattr("agent_env.runs.recorder.WAIT_S", 0.05)
    with closing(sqlite3.connect(run / "run.sqlite", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert [server.score(f"correct {n}").json()["reward"] for n in range(3)] == [PAID] * 3
    server.wait_for("episodes_unrecorded", 0)
    assert len(stored(run)) == 3


def test_two_servers_share_a_run_and_a_request_that_both_got_is_kept_once(serve, run):
    for server in (serve(record=run), serve(record=run)):
        server.score("correct again", request_id="one")
        server.score("correct")
    assert Counter(each.submissions[0].kernel_code for each in stored(run)) == {"correct again": 1, "correct": 2}


@pytest.mark.slow
def test_64_clients_of_a_server_that_is_killed_and_restarted_leave_each_episode_once(run, threads):
    def command(port):
        return serving("--record", run, "--port", str(port), module="tests.rollouts.named_scorer")

    def client(number):
        codes = [f"correct {number} {n}" for n in range(8)]
        for code in codes:
            assert env.score(TASK, code).status == "correct"
            # A client kills it, and the others wait their turn here, so that most requests are always yet to come.
            with turn:
                if next(answers) == 64:
                    first.kill()
                    first.wait()
        return codes

    turn, answers = threading.Lock(), itertools.count(1)
    with command(0) as (url, first), KernelEnv(server=url) as env:
        assert submit(Http(url), start(Http(url), TASK.model_dump()), "incorrect and never ended").status == 200
        clients = [threads.submit(client, number) for number in range(64)]
        first.wait(timeout=120)
        assert len(stored(run)) < 64 * 8
        with command(Http(url).port):
            sent = [code for each in clients for code in each.result()]
    kept = stored(run)
    assert sorted(each.submissions[0].kernel_code for each in kept[1:]) == sorted(sent)
    assert Counter(map(stored_episode_reward, kept)) == {PAID: 64 * 8, None: 1}
