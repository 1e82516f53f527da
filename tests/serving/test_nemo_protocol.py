"""The protocol, without its packages. tests/integrations has their real clients."""

import json
import socket

import pytest

from agent_env import Limits
from tests.rigs.processes import wait_until
from tests.runs.samples import TASK

TRANSCRIPT = {"responses_create_params": {"input": "a"}, "response": {"output": ["\ud800"]}}


class Rollout:
    def __init__(self, server, row=None):
        self.server, self.headers = server, {"Content-Type": "application/json"}
        self.row = row or {"kernel_task": TASK.id, "unmeasured": "mask"}
        self.seeded = self.post("seed_session", self.row)
        self.headers["Cookie"] = self.seeded.headers.get("Set-Cookie", "").partition(";")[0]

    def post(self, name, body):
        return self.server.post(f"/{name}", body=json.dumps(body), headers=self.headers)

    def submit(self, code):
        return self.post("submit_kernel", {"kernel_code": code})

    def verify(self):
        return self.post("verify", self.row | TRANSCRIPT)


def test_a_row_is_played_and_paid(server):
    (row,) = map(json.loads, server.post("/v1/nemo_gym/rows", {"tasks": [TASK.model_dump()]}).data.splitlines())
    assert [tool["name"] for tool in row["responses_create_params"]["tools"]] == ["get_gpu_specs", "submit_kernel"]
    rollout = Rollout(server, row)
    assert b"CPU: a test's" in rollout.post("get_gpu_specs", {}).data
    assert rollout.submit("correct").data.startswith(b"Correct. Speedup 2.00x")
    paid = rollout.post("ng-rollout/0-1/verify", TRANSCRIPT).json()
    assert TRANSCRIPT.items() <= paid.items()
    assert (paid["reward"], paid["mask_sample"], paid["correct"]) == (pytest.approx(0.571, abs=1e-3), False, True)
    assert rollout.verify().json() == paid
    assert (server.metric("episodes"), rollout.submit("correct").status) == (0, 404)


def test_a_row_made_for_other_terms_is_refused(server, serve):
    row = server.post("/v1/nemo_gym/rows", {"tasks": [TASK.id]}).json()
    for other in (serve(submissions=1), serve(limits=Limits(run_s=7))):
        assert "Make the rows again" in Rollout(other, row).seeded.json()["detail"]


def test_a_bad_call_is_answered_and_earns_0(server):
    rollout = Rollout(server)
    wrong = [json.dumps(each).encode() for each in (None, [], "text", {"kernel_code": 1}, {"\ud800": 1})]
    for body in (*wrong, b"", b"\xff{", b'{"\xff": 1}', b"[" * 100_000, b"1" * 100_000):
        answer = server.post("/submit_kernel", body=body, headers=rollout.headers)
        assert answer.data.endswith(b"No submission was spent."), body[:20]
    assert rollout.verify().json().items() >= {"reward": 0, "mask_sample": False}.items()


def test_a_call_that_is_cut_short_is_no_server_error(server):
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(b"POST /submit_kernel HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
    assert wait_until(lambda: server.codes() - {200}) == {400}


@pytest.mark.parametrize(
    ("code", "kind"), [("infra_error", "infra_error"), ("not_run", "not_run"), ("raise", "infra_error")]
)
def test_an_unmeasured_episode_is_an_error_unless_its_row_asks_for_the_mask(server, code, kind):
    rows = [
        server.post("/v1/nemo_gym/rows", {"tasks": [TASK.id], **more}).json() for more in ({"unmeasured": "mask"}, {})
    ]
    masked, *others = (Rollout(server, row) for row in (*rows, {"kernel_task": TASK.id}))
    for rollout in (masked, *others):
        rollout.submit("correct")
        rollout.submit(code)
    assert masked.verify().json().items() >= {"mask_sample": True, "failure_kind": f"agent_env:{kind}"}.items()
    assert [each.verify().status for each in others] == [424, 424]


def test_verifiers_gets_an_error_even_for_a_row_that_asks_for_the_mask(server):
    (rollout := Rollout(server)).submit("infra_error")
    assert rollout.post("verify", rollout.row | TRANSCRIPT | {"response": {"model": "verifiers"}}).status == 424
    for client, status in (("python-httpx/0.28.1", 424), ("Python/3.13 aiohttp/3.13.2", 200)):
        rollout.headers["User-Agent"] = client
        assert rollout.verify().status == status


def test_an_expired_session_is_masked(serve):
    server = serve(idle_timeout=0.01)
    rollout = Rollout(server)
    server.wait_for("episodes", 0)
    assert rollout.verify().json().items() >= {"mask_sample": True, "failure_kind": "session_lost"}.items()


def test_a_model_gains_nothing_by_naming_a_route_as_its_tool(server):
    rollout = Rollout(server, {"resources_session_id": "a", "task_data": {"kernel_task": TASK.id}})
    rollout.submit("incorrect")
    reseeded = rollout.post("seed_session", {"kernel_task": TASK.id})
    assert (reseeded.status, reseeded.headers.get("Set-Cookie")) == (409, None)
    for name in ("v1/score", "ng-rollout/a/v1/score", "compile"):
        assert b"no such tool" in rollout.post(name, {"task": TASK.id, "kernel_code": "correct"}).data
    rollout.post("close_session", {"resources_session_id": "guess"})
    rollout.verify()
    rollout.submit("correct")
    assert rollout.verify().json().items() >= {"reward": 0, "mask_sample": False}.items()
    assert server.scorer.scored == ["incorrect"]


def test_a_named_session_is_seeded_once_and_never_after_its_close(server):
    def seed(name, task=TASK.id):
        return Rollout(server, {"resources_session_id": name, "task_data": {"kernel_task": task}})

    seed("a").submit("correct")
    again = seed("a")
    assert again.seeded.json() == {"resources_session_id": "a"}
    assert seed("a", TASK.model_dump() | {"source": "other"}).seeded.status == 409
    for name in "aab":
        assert server.post("/close_session", {"resources_session_id": name}).json() == {"resources_session_id": name}
        assert seed(name).seeded.status == 409
    assert again.verify().json()["correct"]


def test_a_call_waits_out_a_full_queue_and_verify_waits_for_the_call(serve, threads):
    server = serve(queue=0)
    for _ in range(4):
        threads.submit(server.score, "correct held")
    server.wait_for("submissions", 4)
    rollout = Rollout(server)
    threads.submit(rollout.submit, "correct")
    server.wait_for("submissions", 5)
    verified = threads.submit(rollout.verify)
    wait_until(verified.running)
    server.get("/health")
    server.scorer.gate.set()
    assert verified.result().json()["correct"]


def test_masked_rollouts_are_left_out_of_the_figures(server):
    rollouts = [(0, 1.0, False), (0, 0.5, False), (0, 0.0, True), (1, 0.0, True)]
    body = [dict(zip(("_ng_task_index", "reward", "mask_sample"), each, strict=True)) for each in rollouts]
    figures = server.post("/aggregate_metrics", {"verify_responses": body}).json()
    assert figures["key_metrics"] == {
        "mean/reward": 0.75,
        "coverage/measured_rollouts": 2,
        "coverage/masked_rollouts": 2,
        "coverage/measured_tasks": 1,
        "coverage/fully_masked_tasks": 1,
    }
    assert [(each["_ng_task_index"], each["min/reward"]) for each in figures["group_level_metrics"]] == [(0, 0.5)]
