"""`agent-env rollout`, in a process of its own where a signal is sent."""

import json
import logging
import os
import pty
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest

from agent_env.cli import main
from agent_env.runs.folder import RunReader
from tests.kernels import ROOT
from tests.rigs.processes import wait_until
from tests.rigs.scripted_model import HANG, ScriptedModel, by_turn, chat, error, in_order
from tests.rollouts.named_scorer import NamedScorer
from tests.rollouts.replies import DONE, PAID, RIGHT, SPECS, WRONG

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def arguments(model, out, *options):
    usual = ["rollout", "--device", "cpu", "--task", "edge_dot", "--base-url", model.url, "--model", "scripted"]
    return [str(each) for each in (*usual, "--out", out, *options)]


@contextmanager
def started(model, out, *options, **popen):
    command = [sys.executable, "-m", "tests.rollouts.named_scorer", *arguments(model, out, *options)]
    with subprocess.Popen(command, cwd=ROOT, **PIPES | popen) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def run(monkeypatch, capsys):
    def command(*given):
        monkeypatch.setattr(sys, "argv", ["agent-env", *arguments(*given)])
        with NamedScorer().installed(), pytest.raises(SystemExit) as ended:
            main()
        return (*capsys.readouterr(), ended.value.code)

    log = logging.getLogger("agent_env")
    level = log.level
    monkeypatch.setattr(log, "handlers", [])
    yield command
    log.setLevel(level)


def stored(out):
    if not (out / "run.json").exists():
        return []
    with RunReader(out) as folder:
        return list(folder.episodes())


def test_options_reach_the_server_and_json_is_one_document(run, tmp_path):
    (template := tmp_path / "task.j2").write_bytes(b"\xef\xbb\xbfFaster:\r\n{{ source }}\r\n")
    options = ["--samples", "3", "--submissions", "2", "--task-template", template, "--json", "--api-key", "k"]
    options += ["--header", "X-Team: kernels", "--extra-body", '{"top_k": 5}', "--max-tokens", "70"]
    with ScriptedModel(by_turn(WRONG, RIGHT)) as model:
        output, progress, code = run(model, tmp_path / "run", *options)
    summary, sent = json.loads(output), model.received[0]
    assert (code, summary["stop_reasons"], summary["mean_reward"]) == (0, {"budget_spent": 3}, pytest.approx(PAID))
    assert progress.startswith("0/3 episodes: 0 correct")
    assert (sent.headers["authorization"], sent.headers["x-team"]) == ("Bearer k", "kernels")
    assert (sent.body["top_k"], sent.body["max_tokens"]) == (5, 70)
    assert sent.body["messages"][1]["content"].startswith("Faster:\n")


def test_unmeasured_episodes_and_calls_in_text_are_loud(run, tmp_path):
    with ScriptedModel(in_order(chat(content='<tool_call>{"name": "get_gpu_specs"}</tool_call>'))) as model:
        output, notices, code = run(model, tmp_path, "--samples", "2")
    assert code == 3 and notices.count("Is its tool parser on?") == 1
    assert "Unmeasured    2" in output and "Mean reward   none" in output and "WARNING       2 tool calls" in output


def test_a_wrong_key_is_one_line(run, tmp_path):
    with ScriptedModel(in_order(error(401, "No."))) as model:
        output, notices, code = run(model, tmp_path, "--samples", "99")
    _, line = notices.splitlines()
    assert (code, output) == (2, "") and line.startswith(f"agent-env: {model.url} refused the API key")


def test_a_terminal_shows_live_counts_and_ctrl_c_keeps_what_had_ended(tmp_path):
    (screen, terminal), shown = pty.openpty(), b""
    options, variables = ["--samples", "3", "--concurrency", "1"], os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    popen = {"stderr": terminal, "env": variables}
    with ScriptedModel(in_order(RIGHT, DONE, HANG)) as model, started(model, tmp_path, *options, **popen) as process:
        os.close(terminal)
        while b"1 correct, 0 unmeasured, reward 0.571; 1 generating" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):
            while more := os.read(screen, 4096):
                shown += more
        assert process.wait() == 130
    os.close(screen)
    assert b"1/3" in shown and b"the same command resumes" in shown and b"Traceback" not in shown
    assert len(stored(tmp_path)) == 1


@pytest.mark.parametrize("kills", [1, pytest.param(20, marks=pytest.mark.full)])
@pytest.mark.slow
def test_killed_at_random_and_resumed_each_episode_is_there_once(run, tmp_path, kills):
    samples, chance, seen = 60 * kills, random.Random(kills), {}
    options = ["--samples", str(samples), "--concurrency", "8", "--json"]
    turns, allowed = by_turn(SPECS, WRONG, RIGHT, DONE), 0
    # The model falls silent in time, so that every kill meets an unfinished run however slow this process is.
    with ScriptedModel(lambda body: turns(body) if len(model.received) < allowed else HANG) as model:
        for kill in range(kills):
            model.received.clear()
            allowed, requests = 220, chance.randrange(60, 160)
            with started(model, tmp_path, *options) as process:
                if kill % 5 == 4:
                    time.sleep(chance.uniform(0, 1))  # while it starts, or reads the folder
                else:
                    wait_until(lambda requests=requests: len(model.received) > requests)
            assert process.returncode == -signal.SIGKILL
            now = {episode.id: episode for episode in stored(tmp_path)}
            assert seen.items() <= now.items()
            # A slot begins an episode only after it has ended one, so all but a slot's last must be there.
            begun = sum(len(body["messages"]) == 2 for body in model.bodies)
            assert len(now) - len(seen) >= begun - 8
            seen = now
        allowed = float("inf")
        output, _, code = run(model, tmp_path, *options)
    episodes = stored(tmp_path)
    assert (code, json.loads(output)["kept"], json.loads(output)["correct"]) == (0, len(seen), samples)
    assert [int(episode.id.partition("#")[2]) for episode in episodes] == list(range(samples))
    assert seen and seen.items() <= {episode.id: episode for episode in episodes}.items()


def test_importing_the_command_does_not_import_the_sdk():
    check = "import sys, agent_env.cli.rollout; print({'openai', 'torch', 'docker'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", check], cwd=ROOT, text=True) == "set()\n"


def test_a_model_with_no_tool_calls(run, tmp_path):
    with ScriptedModel(in_order(chat(content="```python\ncorrect\n```"))) as model:
        printed, _, code = run(model, tmp_path, "--no-tool-calls", "--one-shot", "--json")
    assert (code, json.loads(printed)["mean_reward"], "tools" in model.bodies[0]) == (0, PAID, False)
