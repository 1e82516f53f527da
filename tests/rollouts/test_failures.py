"""What a server or the scorer may do wrong."""

import asyncio
import socket
import threading
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from agent_env import InputError, SetupError, Task
from agent_env.rollouts import client
from agent_env.rollouts.failures import failure_of
from tests.rigs.scripted_model import DRIP, DROP, HANG, Raw, by_turn, call, chat, error, submit
from tests.rollouts.replies import DONE, PAID, RIGHT, SPECS
from tests.runs.samples import TASK

PASSING = [
    DROP,
    *(error(status, "Try later.") for status in (408, 409, 429, 500, 503)),
    Raw(502, "<html>Bad Gateway</html>"),
    Raw(200, {"error": {"code": 502, "message": "The provider failed."}}),
    Raw(200, '{"choices": ['),
    Raw(200, "null"),
    chat(top={"choices": []}),
    chat(top={"choices": [{"message": None}]}),
    chat(submit("correct"), finish="abort"),
    chat(content="First, I", finish="insufficient_system_resource"),
    chat(content="First, I", finish="a word of the future"),
    chat(content="First, I", choice={"matched_stop": "NaN happened"}),
    chat(content="First, I", choice={"finish_reason": None}),
    chat(choice={"finish_reason": None}),
    chat(call("submit_kernel", '{"kernel_code": "corr'), choice={"finish_reason": None}),
    chat(finish="tool_calls"),
    chat(content="", tokens=0),
    error(503, "The engine is restarting. Try increasing gpu_memory_utilization or decreasing max_model_len."),
    *(error(status, "Context size has been exceeded.", type="server_error") for status in (400, 500)),
    error(402, "Retry later.", metadata={"reason": "in_flight_budget_exhausted"}),
    error(402, "Retry later.", {"retry-after": "0"}),
]


@pytest.mark.parametrize("failure", PASSING)
def test_a_passing_failure_is_retried_and_leaves_no_trace(rig, failure):
    episode = rig.play(SPECS, failure, failure, RIGHT, submissions=1)
    assert (rig.endings(), len(episode.turns)) == ([("budget_spent", PAID)], 2)
    assert rig.model.bodies[1] == rig.model.bodies[3]


@pytest.mark.parametrize("failure", PASSING)
def test_spent_retries_give_none_even_after_a_right_kernel(rig, failure):
    episode = rig.play(RIGHT, failure, retries=1)
    assert (rig.endings(), len(rig.model.received)) == ([("api_error", None)], 3)
    assert episode.detail and episode.submissions[0].verdict.status == "correct"


def test_a_request_that_times_out_is_sent_again_but_not_often(rig):
    episode = rig.play(DRIP, HANG, request_timeout_s=1.5)
    assert (rig.endings(), len(rig.model.received)) == ([("api_error", None)], 3)
    assert episode.detail == "no reply within 1.5 s"


def test_retry_after_is_read_in_each_of_its_forms():
    def asked(headers):
        return failure_of(429, "", headers).retry_after_s

    assert [asked({"retry-after": text}) for text in ("300", "soon", "nan")] == [300, None, None]
    assert asked({"retry-after-ms": "1500", "retry-after": "2"}) == 1.5
    assert 3000 < asked({"retry-after": formatdate(time.time() + 3600, usegmt=True)}) <= 3600


def test_a_rate_limit_pauses_every_episode_for_as_long_as_the_server_asks(rig, monkeypatch):
    """On a clock that moves only when both episodes wait for it."""
    clock, waiting, someone_waits, arrivals = [0.0], [], threading.Event(), []

    async def sleep(seconds):
        waiting.append(until := clock[0] + seconds)
        someone_waits.set()
        while len(waiting) < 2 and len(arrivals) < 3:
            await asyncio.sleep(0.01)
        clock[0] = max(clock[0], until)

    def script(body):
        arrivals.append(mine := [clock[0]])
        if mine is arrivals[0]:
            return error(429, "Slow down.", {"retry-after": "300"})
        someone_waits.wait()
        return by_turn(SPECS, DONE)(body)

    both_asked = threading.Barrier(2)
    monkeypatch.setattr(client, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(client, "asyncio", SimpleNamespace(sleep=sleep, timeout=asyncio.timeout))

    def together_at_first(body):
        if not arrivals:
            both_asked.wait()
        return script(body)

    rig.run(script=together_at_first, samples=2, concurrency=2)
    assert [moment >= 300 for (moment,) in arrivals] == [False, False, True, True, True]
    assert rig.endings() == [("model_stopped", 0)] * 2


@pytest.mark.parametrize(("others_get_through", "stop_reason"), [(True, "model_stopped"), (False, "api_error")])
def test_a_rate_limit_spends_no_retries_while_other_requests_get_through(
    rig, monkeypatch, others_get_through, stop_reason
):
    send = client.ModelClient._send

    async def send_among_others(self, body):
        self.replies += others_get_through
        return await send(self, body)

    monkeypatch.setattr(client.ModelClient, "_send", send_among_others)
    assert rig.play(*[error(429, "Slow down.")] * 5, DONE, retries=1).stop_reason == stop_reason


@pytest.mark.parametrize(
    ("failure", "kind", "says"),
    [
        (error(401, "Incorrect API key provided."), InputError, "refused the API key"),
        (error(403, "Forbidden."), InputError, "refused the API key"),
        (error(404, "The model does not exist."), InputError, "no model 'scripted'"),
        (error(400, "Unknown parameter: top_k"), InputError, "rejects the request .*top_k"),
        (error(429, "Check your plan.", code="insufficient_quota"), SetupError, "quota"),
        (error(402, "Add credits."), SetupError, "quota"),
        (error(429, "Daily limit.", {"retry-after": "36000"}), SetupError, "10.0 hours"),
    ],
)
def test_what_every_request_would_meet_stops_the_run_at_once(rig, failure, kind, says):
    with pytest.raises(kind, match=says):
        rig.run(failure, samples=50)
    assert len(rig.model.received) == 1
    assert rig.run(DONE, model="mended").measured == 1


FLAGGED = [
    error(403, "Your input was flagged.", metadata={"reasons": ["violence"], "flagged_input": "// credit balance"}),
    error(200, "Your input was flagged.", code=403),
    error(400, "Your prompt may violate our usage policy.", code="invalid_prompt"),
    error(400, "The response was filtered.", code="content_filter"),
]


@pytest.mark.parametrize("flagged", FLAGGED)
def test_a_flagged_task_is_masked_and_the_run_goes_on(rig, flagged):
    tasks = [Task(id="kill_chain", domain="tests", source="kill = 1"), TASK]
    rig.run(script=lambda body: flagged if "kill = 1" in str(body) else RIGHT, tasks=tasks, samples=9, submissions=1)
    assert rig.endings() == [("api_error", None)] * 9 + [("budget_spent", PAID)] * 9
    assert len(rig.model.received) == 18


def test_a_server_that_flags_every_task_stops_the_run(rig):
    tasks = [Task(id=f"t{number}", domain="tests", source=f"n = {number}") for number in range(20)]
    with pytest.raises(SetupError, match="flagged"):
        rig.run(FLAGGED[0], tasks=tasks)
    assert len(rig.model.received) == 8


def test_a_firewall_that_blocks_one_request_stops_no_run(rig):
    rig.run(RIGHT, Raw(403, "<html>You have been blocked.</html>"), RIGHT, samples=3, submissions=1)
    assert rig.endings() == [("budget_spent", PAID), ("api_error", None), ("budget_spent", PAID)]


def test_a_wrong_url_is_named(rig):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        with pytest.raises(InputError, match=f"can't reach {url}"):
            rig.run(DONE, base_url=url, retries=1000)
    with pytest.raises(InputError, match="most end in /v1"):
        rig.run(DONE, base_url=rig.model.url.removesuffix("/v1"))
    with pytest.raises(InputError, match="not an OpenAI-compatible server"):
        rig.run(Raw(200, "<html>Sign in</html>"))


def test_a_wrong_key_shows_while_the_scorer_is_still_starting(rig):
    started = threading.Event()
    rig.scorer.validate = lambda _: started.wait()
    with pytest.raises(InputError, match="API key"):
        rig.run(error(401, "No."), samples=4, concurrency=4)
    started.set()


def test_a_key_revoked_in_the_night_loses_nothing_that_had_ended(rig):
    with pytest.raises(InputError, match="API key"):
        rig.run(RIGHT, RIGHT, error(401, "Revoked."), samples=5, submissions=1)
    assert rig.endings() == [("budget_spent", PAID)] * 2


def test_a_server_that_keeps_failing_stops_the_run(rig):
    with pytest.raises(SetupError, match=r"failed 8 episodes in a row .*no reasoning"):
        rig.run(script=by_turn(SPECS, error(400, "The history may hold no reasoning.")), samples=50)
    assert rig.endings() == [("api_error", None)] * 8


def test_a_servers_words_reach_the_terminal_as_text(rig, caplog):
    episode = rig.play(error(500, "\x1b[2J[bold]%s\nDown." + "." * 9999), retries=1)
    assert episode.detail.startswith(r"HTTP 500: \x1b[2J[bold]%s Down.") and len(episode.detail) < 500
    assert "[bold]%s" in caplog.text and "\x1b[2J" not in caplog.text


def test_our_failure_to_score_ends_the_episode_with_none(rig):
    episode = rig.play(RIGHT, chat(submit("infra_error"), submit("correct")))
    assert (rig.endings(), rig.scorer.scored) == ([("scorer_error", None)], ["correct", "infra_error"])
    assert "not run" in episode.messages[-1]["content"]


def test_a_scorer_that_keeps_failing_stops_the_run(rig):
    with pytest.raises(SetupError, match="the scorer failed in 5 of the last 10"):
        rig.run(*[RIGHT, chat(submit("infra_error"))] * 25, samples=50, submissions=1)
    assert rig.endings() == [("budget_spent", PAID), ("scorer_error", None)] * 5


def test_a_scorer_that_cannot_start_stops_the_run(rig):
    def refuse(_):
        raise SetupError("no sandbox")

    rig.scorer.validate = refuse
    with pytest.raises(SetupError, match="no sandbox"):
        rig.run(HANG, samples=50, concurrency=4)


def test_an_unfit_task_costs_no_tokens_until_it_is_fit(rig):
    tasks = [TASK, Task(id="unfit", domain="tests", source="import scipy")]
    rig.scorer.unfit = ["scipy"]
    for requests in (2, 0):
        rig.run(RIGHT, tasks=tasks, samples=2, submissions=1)
        assert rig.endings() == [("budget_spent", PAID)] * 2 + [("task_error", None)] * 2
        assert len(rig.model.received) == requests
    assert rig.scorer.validated == ["square", "unfit", "unfit"]
    rig.scorer.unfit = []
    assert rig.run(RIGHT, tasks=tasks, samples=2, submissions=1).correct == 4


def test_not_submitting_to_an_unfit_task_is_no_0(rig):
    rig.scorer.unfit = ["Model"]
    rig.play(DONE)
    assert rig.endings() == [("task_error", None)]
