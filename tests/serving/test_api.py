import asyncio
import json

import pytest
import urllib3

from agent_env import KernelEnv, Verdict, list_tasks
from agent_env.runs.played import Origin
from agent_env.serving.options import Bounds
from agent_env.serving.service import Service
from tests.kernels import drift_task
from tests.rigs.processes import wait_until
from tests.runs.samples import TASK
from tests.serving.rig import GatedScorer

JSON = {"Content-Type": "application/json"}


def start(server, task=TASK.id):
    response = server.post("/v1/episodes", {"task": task})
    assert response.status == 201
    return f"/v1/episodes/{response.json()['id']}"


def submit(server, episode, code):
    return server.post(f"{episode}/calls", {"name": "submit_kernel", "arguments": {"kernel_code": code}})


def test_tasks_are_listed_and_shown(serve):
    tasks = [*list_tasks(sizes="all"), TASK.model_copy(update={"id": "level1/3_a b@small"})]
    server = serve(tasks=tasks)
    listed = server.get("/v1/tasks").json()
    assert [(each["id"], each["sha256"]) for each in listed] == [(task.id, task.sha256) for task in tasks]
    for task in (tasks[0], tasks[-1]):
        assert server.get(f"/v1/tasks/{task.id}").json() == task.model_dump(mode="json")


def test_an_id_is_never_a_path(server):
    path = str(drift_task())
    answers = [
        server.get(f"/v1/tasks/{path}"),
        server.score("correct", task=path),
        *(server.post(route, {"task": path}) for route in ("/v1/validate", "/v1/episodes")),
        server.post("/seed_session", {"kernel_task": path}),
        server.post("/v1/nemo_gym/rows", {"tasks": [path]}),
    ]
    assert {(each.status, each.json()["detail"][:18]) for each in answers} == {(404, "No task has the id")}


def test_a_client_brings_its_own_task(server):
    own = TASK.model_copy(update={"id": "own", "source": "class Model: 'mine'"})
    verdict = Verdict.model_validate_json(server.score("correct", task=own.model_dump()).data)
    assert (verdict.task_id, verdict.task_sha256, verdict.speedup) == ("own", own.sha256, 2)
    assert server.post("/v1/validate", {"task": own.model_dump()}).json()["task_id"] == "own"
    assert own.source in server.get(start(server, own.model_dump())).json()["messages"][1]["content"]


def test_an_episode_is_the_one_that_python_gets(serve):
    server = serve(submissions=2, pay="last")
    with server.scorer.installed():
        local = KernelEnv(device="cpu", submissions=2, pay="last").reset(TASK)
    episode = start(server)
    state = server.get(episode).json()
    assert (state["messages"], state["tools"], state["reward"]) == (local.messages, local.tools, 0)
    calls = [("get_gpu_specs", None), ("rm", {}), ("submit_kernel", "{")]
    calls += [("submit_kernel", {"kernel_code": code}) for code in ("correct", "incorrect", "correct")]
    for name, arguments in calls:
        got, step = (
            server.post(f"{episode}/calls", {"name": name, "arguments": arguments}).json(),
            local.call(name, arguments),
        )
        assert (got["observation"], got["done"], got["reward"]) == (step.observation, step.done, local.reward)
    ended = server.request("DELETE", episode).json()
    assert [verdict["status"] for verdict in ended["verdicts"]] == ["correct", "incorrect"]
    assert server.get(episode).status == 404


@pytest.mark.parametrize(("code", "status"), [("infra_error", 200), ("raise", 503)])
def test_an_unmeasured_episode_has_no_reward(server, code, status):
    episode = start(server)
    assert submit(server, episode, code).status == status
    assert submit(server, episode, "correct").json()["reward"] is None


def test_idle_episodes_expire(serve):
    server = serve(idle_timeout=0.01)
    episode = start(server)
    server.wait_for("episodes_expired_total", 1)
    assert (server.get(episode).status, server.metric("episodes")) == (404, 0)


def test_an_episode_is_not_idle_while_it_is_scored():
    async def play():
        service = Service(KernelEnv(device="cpu"), [], Bounds(idle_timeout=1e-9))
        session = service.sessions.open("a", service.env.reset(TASK), Origin())
        await session.call("submit_kernel", {"kernel_code": "correct"})
        assert service.sessions.get("a") is session
        await asyncio.sleep(0.001)
        assert service.sessions.get("a") is None

    with GatedScorer().installed():
        asyncio.run(play())


def test_episodes_are_bounded(serve):
    server = serve(max_episodes=1)
    episode = start(server)
    refused = server.post("/v1/episodes", {"task": TASK.id})
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    server.request("DELETE", episode)
    start(server)


def test_a_full_queue_answers_429_and_spends_nothing(serve, threads):
    server = serve(queue=1)
    episode = start(server)
    taken = [threads.submit(server.score, "correct held") for _ in range(5)]
    server.wait_for("submissions", 5)
    refused = [server.score("correct"), submit(server, episode, "correct")]
    assert {(each.status, each.headers["Retry-After"]) for each in refused} == {(429, "1")}
    assert server.post(f"{episode}/calls", {"name": "get_gpu_specs"}).json()["submissions_left"] == 4
    server.scorer.gate.set()
    assert [each.result().status for each in taken] == [200] * 5
    assert server.metric("verdicts_total", status="correct") == server.metric("verdict_seconds_count") == 5
    assert server.metric("responses_total", code="429") == 2


def test_a_client_that_fills_the_queue_holds_up_no_other(serve, threads):
    server = serve(queue=4)
    flood = [threads.submit(server.score, "correct held") for _ in range(8)]
    server.wait_for("submissions", 8)
    with urllib3.PoolManager(source_address=("127.0.0.2", 0), retries=False) as elsewhere:
        body = {"task": TASK.id, "kernel_code": "incorrect"}
        other = threads.submit(elsewhere.request, "POST", f"{server.url}/v1/score", json=body)
        server.wait_for("submissions", 9)
        assert server.score("correct").status == 429
        server.scorer.capacity = 3
        assert other.result().json()["status"] == "incorrect"
    assert server.scorer.scored.index("incorrect") in (4, 5)
    server.scorer.gate.set()
    assert {each.result().status for each in flood} == {200}


def test_more_is_taken_on_when_the_scorer_grows(serve, threads):
    server = serve(queue=2)
    taken = [threads.submit(server.score, "correct held") for _ in range(6)]
    server.wait_for("submissions", 6)
    wait_until(lambda: len(server.scorer.scored) == 4)
    server.scorer.capacity = 3
    wait_until(lambda: len(server.scorer.scored) == 6)
    taken += [threads.submit(server.score, "correct held") for _ in range(2)]
    server.wait_for("submissions", 8)
    assert (server.get("/v1/info").json()["capacity"], server.score("correct").status) == (6, 429)
    server.scorer.gate.set()
    assert {each.result().status for each in taken} == {200}


def test_a_repeated_request_joins_the_same_work(server, short_holds):
    assert [server.score("correct held", request_id="a").status for _ in range(3)] == [202] * 3
    server.scorer.gate.set()
    wait_until(lambda: server.score("correct held", request_id="a").status == 200)
    assert server.scorer.scored == ["correct held"]
    other = wait_until(lambda: server.score("incorrect", request_id="a").data)
    assert json.loads(other)["status"] == "incorrect"


def test_the_same_request_at_another_route_is_other_work(server):
    body = {"task": TASK.id, "request_id": "a"}
    assert [server.post(f"/v1/{route}", body).status for route in ("validate", "baseline", "baseline")] == [200] * 3
    assert server.scorer.validated == [TASK.id] * 2


def test_a_failure_is_tried_again(server):
    assert [server.score("raise", request_id="a").status for _ in range(2)] == [503, 503]
    assert len(server.scorer.scored) == 2


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_body_is_refused(serve, chunked):
    server = serve(max_request_mb=4)
    body = json.dumps({"task": TASK.id, "kernel_code": " " * (4 << 20)}).encode()
    refused = server.post("/v1/score", body=iter([body]) if chunked else body, headers=JSON)
    assert refused.status == 413 and b"Too Large" in refused.data
    assert server.score(" " * (3 << 20)).status == 200


def test_half_of_a_surrogate_pair_breaks_nothing(server):
    half, episode = "\ud800", start(server)
    bodies = [
        ("/v1/score", {"task": TASK.id, "kernel_code": half}, 200),
        ("/v1/score", {"task": half, "kernel_code": ""}, 404),
        ("/v1/score", {"task": TASK.model_dump() | {"source": half}, "kernel_code": ""}, 422),
        ("/v1/score", {"task": TASK.id, "kernel_code": "", "request_id": half, half: 1}, 422),
        ("/v1/score", {"task": TASK.id, "kernel_code": half, "request_id": "a"}, 200),
        (f"{episode}/calls", {"name": half}, 200),
        (f"{episode}/calls", {"name": "submit_kernel", "arguments": {half: half}}, 200),
        (f"{episode}/calls", {"name": "submit_kernel", "arguments": {"kernel_code": half}}, 200),
        ("/close_session", {"resources_session_id": half}, 422),
    ]
    got = [server.post(path, body=json.dumps(body), headers=JSON).status for path, body, _ in bodies]
    assert got == [status for *_, status in bodies]
    assert server.get(episode).json()["submissions_left"] == 3


def test_a_wrong_body_is_explained(server):
    assert server.post("/v1/score", {"task": TASK.id}).json() == {"detail": "body.kernel_code: Field required"}
    form = server.post("/v1/score", body="{}", headers={"Content-Type": "application/x-www-form-urlencoded"})
    assert "Content-Type: application/json" in form.json()["detail"]
    assert server.post("/v1/score", body="[" * 100_000, headers=JSON).status == 400


def test_draining_finishes_what_was_taken_and_takes_no_more(server, threads, short_holds):
    episode = start(server)
    waiting = threads.submit(server.score, "correct held")
    assert server.score("correct held", request_id="a").status == 202
    server.wait_for("submissions", 2)
    server.signal()
    wait_until(lambda: server.get("/health").status == 503)
    refused = [
        server.score("correct"),
        submit(server, episode, "correct"),
        server.post("/v1/episodes", {"task": TASK.id}),
    ]
    assert {(each.status, each.headers["Retry-After"]) for each in refused} == {(503, "1")}
    assert server.score("correct held", request_id="a").status == 202
    server.scorer.gate.set()
    assert waiting.result().json()["status"] == "correct"
    wait_until(lambda: not server.thread.is_alive())


def test_draining_gives_up_at_its_timeout(serve, threads):
    server = serve(drain_timeout=0)
    waiting = [threads.submit(server.score, "correct held") for _ in range(6)]
    server.wait_for("submissions", 6)
    wait_until(lambda: len(server.scorer.scored) == 4)
    server.signal()
    assert [each.result().status for each in waiting] == [503] * 6
    assert len(server.scorer.scored) == 4
