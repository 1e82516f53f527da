import json
import pickle
import socket
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from agent_env import InputError, KernelEnv, Limits, SetupError, cli
from agent_env.env import settings_of
from agent_env.execution.backoff import FRESH_STARTS
from agent_env.execution.executor import Executor
from agent_env.jobs import ValidateJob
from agent_env.records import GpuSpecs
from agent_env.remote.pool import ServerPool
from agent_env.remote.wire import ServerInfo
from agent_env.runs.folder import Run
from tests.rigs.processes import wait_until
from tests.rigs.scripted_model import ScriptedModel, by_turn, chat, submit
from tests.runs.samples import TASK
from tests.runs.samples import verdict as sample_verdict
from tests.serving.rig import TOKEN


def gpu(name):
    return GpuSpecs(**dict.fromkeys(GpuSpecs.model_fields, 1) | {"name": name, "compute_capability": "9.0"})


@pytest.fixture
def agent_env(monkeypatch, capsys):
    """The command's exit code and all that it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["agent-env", *map(str, arguments)])
        monkeypatch.setattr("logging.Logger.addHandler", lambda *_: None)
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, "".join(capsys.readouterr())

    return run


def test_the_prompt_states_the_servers_terms_and_the_clients_budget(serve):
    server = serve(limits=Limits(run_s=7), baseline="compile", submissions=9)
    with KernelEnv(server=server.url + "/", submissions=2) as env:
        system = env.reset(TASK).messages[0]["content"]
    assert all(text in system for text in ("one CPU core", "7 s for all calls", "torch.compile", "2 submissions"))


@pytest.mark.parametrize(
    ("options", "clash"),
    [
        ({"device": "cuda"}, "device=cpu, not cuda"),
        ({"limits": Limits(run_s=120)}, "limits.run_s=7.0, not 120"),
        ({"baseline": "eager", "advice": False}, "baseline=best, not eager, and advice=True, not False"),
        ({"tf32": True}, "tf32=False, not True"),
        ({"sandbox": "docker", "reuse": "none"}, "sandbox=none, not docker, and reuse=all, not none"),
    ],
)
def test_a_named_option_must_match(serve, options, clash):
    server = serve(limits=Limits(run_s=7, builds=2), baseline="best", advice=True)
    with pytest.raises(InputError, match=clash):
        KernelEnv(server=server.url, **options).score(TASK, "correct")
    with KernelEnv(server=server.url, device="cpu", limits=Limits(run_s=7), advice=True) as env:
        assert env.score(TASK, "correct").status == "correct"


def test_tf32_is_one_of_the_servers_terms(serve, agent_env):
    server = serve(tf32=True)
    with KernelEnv(server=server.url) as env:
        assert settings_of(env).rules.tf32 and env.score(TASK, "#" * (1 << 20)).tf32
    code, said = agent_env("tasks", "validate", "--tf32", "--server", serve().url)
    assert code == 2 and "tf32=False, not True" in said


def test_a_server_that_doesnt_know_of_tf32_has_it_off(server):
    info = server.get("/v1/info").json()
    del info["terms"]["tf32"]
    assert ServerInfo.model_validate(info).terms.tf32 is False


def test_a_run_stores_the_servers_terms_and_never_the_token(serve, agent_env, monkeypatch, tmp_path):
    server = serve(token=TOKEN, limits=Limits(run_s=7), baseline="best")
    monkeypatch.setenv("AGENT_ENV_TOKEN", TOKEN)
    monkeypatch.setenv("AGENT_ENV_SERVER", server.url)
    with ScriptedModel(by_turn(chat(submit("correct class ModelNew")), chat(content="Done."))) as model:
        rollout = ("rollout", "--base-url", model.url, "--model", "m", "--task", "edge_dot", "--out", tmp_path / "run")
        assert agent_env(*rollout)[0] == 0
        assert "7 s for all calls" in model.bodies[0]["messages"][0]["content"]
        code, said = agent_env(*rollout, "--server", serve(token=TOKEN).url)
        assert code == 2 and "limits" in said
    with Run(tmp_path / "run") as run:
        config = run.manifest.config
    assert (config["device"], config["limits"]["run_s"], config["rules"]["baseline"]) == ("cpu", 7, "best")
    assert not any(TOKEN.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_the_other_commands_use_the_server(server, agent_env, tmp_path):
    (kernel := tmp_path / "kernel.py").write_text("incorrect")
    (task := tmp_path / "task.py").write_text(TASK.source)
    code = "correct = 1\nclass ModelNew: pass\n"
    transcript = {"messages": [{"role": "assistant", "tool_calls": [submit(code)]}]}
    (old := tmp_path / "old.json").write_text(json.dumps(transcript))
    assert agent_env("score", task, kernel, "--server", server.url)[0] == 1
    assert agent_env("tasks", "validate", task, "--server", server.url)[0] == 0
    assert agent_env("rescore", old, "--task", task, "--out", tmp_path / "run", "--server", server.url)[0] == 0
    assert (server.scorer.scored, server.scorer.validated) == (["incorrect", code], ["task"])
    code, said = agent_env("score", task, kernel, "--server", server.url, "--run-timeout", 5)
    assert (code, said.count("\n")) == (2, 1) and "limits.run_s=120" in said


@pytest.mark.parametrize("option", [("--queue", -1), ("--idle-timeout", 0), ("--max-request-mb", 1)])
def test_serve_names_a_wrong_option(server, agent_env, option):
    code, said = agent_env("serve", "--server", server.url, "--port", 0, *option)
    assert code == 2 and said.startswith(f"agent-env: {option[0]} ")


@pytest.mark.parametrize("url", ["", 5, "localhost:1", "ftp://a", "http://", "http://a:b", "http://[", "http://a b"])
def test_a_malformed_url_is_refused(url):
    with pytest.raises(InputError, match="must be a URL"):
        KernelEnv(server=url)


@pytest.mark.parametrize("url", ["http://me:hunter2@localhost", "http://localhost/?token=hunter2"])
def test_a_secret_in_the_url_is_refused_unquoted(url):
    with pytest.raises(InputError, match="AGENT_ENV_TOKEN") as error:
        KernelEnv(server=url)
    assert "hunter2" not in str(error.value)


def test_a_wrong_url_or_token_is_one_line_at_once(serve, monkeypatch, agent_env):
    server = serve(token=TOKEN)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(SetupError, match=r"^the server at \S+ can't be reached: Connection refused\. Is that"):
            KernelEnv(server=url).machine()
        code, said = agent_env("doctor", "--server", url)
        assert code == 3 and said.startswith("FAIL  server")
    attempts = [
        ("", "", "needs a token: set AGENT_ENV_TOKEN"),
        ("hunter2", "", "refuses the token"),
        ("hunter2\nx", "", "holds a space, a line break"),
        (TOKEN, "/v1", "answers 404: Not Found. Is that the URL"),
    ]
    for token, path, words in attempts:
        monkeypatch.setenv("AGENT_ENV_TOKEN", token)
        with pytest.raises(InputError, match=words) as error:
            KernelEnv(server=server.url + path).machine()
        assert "hunter2" not in str(error.value)


def test_a_pickle_holds_the_terms_and_no_token(serve, monkeypatch):
    monkeypatch.setenv("AGENT_ENV_TOKEN", TOKEN)
    server = serve(token=TOKEN)
    with KernelEnv(server=server.url) as env:
        env.machine()
        pickled = pickle.dumps(env)
    assert TOKEN.encode() not in pickled
    with pickle.loads(pickled) as copy:
        assert copy.score(TASK, "correct").status == "correct"
    server.stop()
    serve(port=server.port, token=TOKEN, limits=Limits(run_s=7))
    with pickle.loads(pickled) as copy:
        assert "limits.run_s was 120.0 and is 7.0" in copy.score(TASK, "correct").cause


def test_a_restart_costs_time_and_no_verdict(server, serve, threads, caplog):
    with KernelEnv(server=server.url) as env:
        verdict = threads.submit(env.score, TASK, "correct held")
        wait_until(lambda: server.scorer.scored)
        server.stop()
        wait_until(lambda: "Trying again for up to 600 s" in caplog.text)
        serve(port=server.port).scorer.gate.set()
        assert verdict.result().status == "correct"


def test_another_kind_of_gpu_is_noticed(serve, caplog):
    server = serve(device="cuda", gpu=gpu("H100"))
    with KernelEnv(server=server.url) as env:
        episode = env.reset(TASK)
        server.stop()
        other = serve(port=server.port, device="cuda", gpu=gpu("A100"))
        step = episode.call("submit_kernel", {"kernel_code": "correct"})
    assert (step.status, episode.reward, other.scorer.scored) == ("infra_error", None, [])
    assert "GPU was H100 with 1 SMs and is A100" in caplog.text


def test_spent_patience_is_an_infra_error(server, monkeypatch):
    monkeypatch.setenv("AGENT_ENV_PATIENCE", "0.05")
    with KernelEnv(server=server.url) as env:
        env.machine()
        server.stop()
        verdict = env.score(TASK, "correct")
    assert (verdict.status, verdict.reward) == ("infra_error", None)
    assert verdict.cause == "The server can't be reached: Connection refused (tried for 0.05 s)."


def test_a_slow_submission_spends_no_patience(server, threads, short_holds, monkeypatch):
    monkeypatch.setenv("AGENT_ENV_PATIENCE", "0")
    with KernelEnv(server=server.url) as env:
        verdict = threads.submit(env.score, TASK, "timeout held")
        wait_until(lambda: server.metric("responses_total", code="202") >= 3)
        server.scorer.gate.set()
        assert (verdict.result().reward, len(server.scorer.scored)) == (0, 1)


def test_a_scorer_that_keeps_failing_slowly_is_given_up(server, threads, short_holds, monkeypatch):
    def fail_once_held(task, code):
        held = server.metric("responses_total", code="202")
        wait_until(lambda: server.metric("responses_total", code="202") > held)
        server.scorer.scored.append(code)
        raise SetupError("no worker starts")

    monkeypatch.setenv("AGENT_ENV_PATIENCE", "0.05")
    monkeypatch.setattr(server.scorer, "score", fail_once_held)
    with KernelEnv(server=server.url) as env:
        verdict = threads.submit(env.score, TASK, "correct").result(60)
    assert (verdict.status, "no worker starts" in verdict.cause) == ("infra_error", True)
    assert len(server.scorer.scored) > FRESH_STARTS


def test_closing_ends_the_wait(server, threads, caplog):
    with KernelEnv(server=server.url) as env:
        env.machine()
        server.stop()
        verdict = threads.submit(env.score, TASK, "correct")
        wait_until(lambda: "Trying again" in caplog.text)
    with pytest.raises(SetupError, match="closed"):
        verdict.result()


def test_the_largest_code_fits_beside_any_task_that_is_taken(serve):
    server = serve(max_request_mb=4)
    worst = "\x01" * (Limits().code_kb << 10)
    large, too_large = (TASK.model_copy(update={"source": "#" * (kb << 10)}) for kb in (1022, 1024))
    with KernelEnv(server=server.url) as env:
        assert env.score(large, worst).status == "compile_error"
        assert {env.score(too_large, code).status for code in ("", worst, worst * 2, "\ud800")} == {"task_error"}


def test_dropped_connections_and_retry_after_are_obeyed(server, threads, monkeypatch):
    answers = [
        b"",
        b"HTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\ncut",
        b"HTTP/1.0 502 Bad Gateway\r\n\r\n<html>",
        b"HTTP/1.0 429 Busy\r\nRetry-After: 40\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\n" + sample_verdict(cause="whole").model_dump_json().encode(),
    ]

    class Flaky(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(answers.pop(0))

    with HTTPServer(("127.0.0.1", 0), Flaky) as flaky:
        flaky.timeout = 60
        threads.submit(lambda: [flaky.handle_request() for _ in range(5)])
        info = ServerInfo.model_validate(server.get("/v1/info").json())
        pool, pauses = ServerPool(f"http://127.0.0.1:{flaky.server_port}", info), []
        monkeypatch.setattr(pool.closed, "wait", pauses.append)
        assert Executor(pool).run(ValidateJob(task=TASK)).cause == "whole"
    assert max(pauses[:3]) < 1 and 40 <= pauses[3] <= 60


def test_64_clients_lose_nothing(serve, threads, short_holds):
    server = serve(queue=28)

    def client(number):
        codes = [f"correct held {number}", f"incorrect {number}"]
        with KernelEnv(server=server.url) as env:
            episode = env.reset(TASK)
            causes = [episode.call("submit_kernel", {"kernel_code": code}).verdict.cause for code in codes]
        return causes == [ascii(code) for code in codes] and episode.reward > 0

    clients = [threads.submit(client, number) for number in range(64)]
    wait_until(lambda: server.metric("responses_total", code="429") >= 32)
    server.scorer.gate.set()
    assert all(each.result() for each in clients)
    assert len(server.scorer.scored) == len(set(server.scorer.scored)) == 128
    assert server.codes() == {200, 202, 429}
