"""`agent-env serve` as a process, with real compilers."""

import json
import subprocess
import sys

import pytest

from agent_env import KernelEnv, Limits, list_tasks, load_task
from tests.kernels import ROOT, at_first_call, behaviour, drift_task
from tests.rigs.processes import dawdler, descendants, named, parents, wait_until
from tests.serving.rig import TOKEN, command

pytestmark = pytest.mark.slow
LIMIT = Limits().code_kb << 10
FROM_TIMES = {"feedback", "speedup", "speedup_over_eager", "bound_share", "attribution", "payment", "reward"}
MEASURED = {
    "kernel",
    "baseline",
    "eager",
    "bound",
    "forms",
    "accuracy",
    "seeds",
    "builds",
    "library_share",
    "queue_s",
    "device_s",
    "total_s",
}
SUBMISSIONS = {
    "correct": behaviour(),
    "runtime_error": at_first_call("raise ValueError('é')"),
    "compile_error": "def (",
    "not Unicode": "\n\n\ud83d\ude00",
    "too large": "#" * (40 << 20),
    "too large, then not Unicode": "#" * LIMIT + "\n\ud800",
    "at the limit after a byte order mark": "\ufeff(" + "#" * (LIMIT - 1),
    "over it after two": "\ufeff\ufeff(" + "#" * (LIMIT - 1),
}


@pytest.fixture(scope="module")
def real():
    with command("--reuse", "builds", "--domain", "graphs") as server:
        yield server


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True, check=True)


def test_remote_and_local_verdicts_agree(real, cpu, threads):
    pairs = [(drift_task(), code) for code in SUBMISSIONS.values()]
    local = threads.submit(cpu.score_many, pairs)
    with KernelEnv(server=real.url) as env:
        remote = env.score_many(pairs)
        assert (env.machine(), env.reset(drift_task()).messages) == (cpu.machine(), cpu.reset(drift_task()).messages)
    assert [verdict.status for verdict in remote[:3]] == list(SUBMISSIONS)[:3]
    for name, ours, theirs in zip(SUBMISSIONS, local.result(), remote, strict=True):
        timed = MEASURED | (FROM_TIMES if name == "correct" else set())
        assert theirs.model_dump(exclude=timed) == ours.model_dump(exclude=timed), name
        assert theirs.reward is not None


def test_the_built_in_tools_run_on_the_server(real):
    with KernelEnv(server=real.url, tools=["compile_kernel", "run_python", "profile_kernel"]) as env:
        episode = env.reset(drift_task())
        assert episode.call("run_python", {"code": "print(6 * 7)"}).observation.count("\n42\n") == 1
        for name, says in ("compile_kernel", "Compiled without"), ("profile_kernel", "A call takes"):
            assert episode.call(name, {"kernel_code": behaviour()}).observation.startswith(says)


def test_the_chosen_tasks_are_listed_at_one_size_and_served_at_all(real):
    small = [task.id for task in list_tasks(sizes="small") if task.domain == "graphs"]
    assert [task["id"] for task in real.get("/v1/tasks").json()] == small
    named = ["edge_dot", "edge_dot@small", "add_rms_norm"]
    assert [real.get(f"/v1/tasks/{load_task(name).id}").status for name in named] == [200, 200, 404]


def test_the_example_runs_and_imports_no_torch(real):
    result = python("-X", "importtime", "examples/server_episode.py", real.url)
    assert "\nCorrect. Speedup" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "urllib3" in imported and not imported & {"torch", "fastapi", "starlette", "uvicorn", "docker", "openai"}


def test_the_nemo_gym_example_runs(real, tmp_path):
    output = python("examples/nemo_gym/episode.py", real.url, tmp_path / "rows.jsonl").stdout
    assert output.startswith("Correct.") and float(output.split()[-1]) > 0.1
    ids = [json.loads(line)["kernel_task"] for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    assert ids and all(load_task(each).split != "test" for each in ids)


@pytest.mark.full
def test_doctor_scores_a_known_good_kernel_there(real):
    checks = json.loads(python("-m", "agent_env", "doctor", "--server", real.url, "--json").stdout)
    assert [check["name"] for check in checks] == ["server", "sandbox", "layers", "C++ compiler", "cpu kernel"]


@pytest.mark.full
def test_a_tokenless_server_on_loopback_relays_to_one_with_a_token(monkeypatch):
    with command(token=TOKEN) as far, command("--server", far.url, "--no-token", token=TOKEN) as near:
        with KernelEnv(server=near.url) as env:
            assert env.score(drift_task(), behaviour()).status == "correct"
        assert far.metric("verdicts_total", status="correct") == 1


@pytest.mark.full
def test_64_clients_get_their_own_real_verdicts(threads):
    def client(number):
        with KernelEnv(server=server.url) as env:
            return env.score(drift_task(), at_first_call(f"assert {number} % 2, 'client {number}.'"))

    with command("--reuse", "builds", "--queue", "32") as server:
        verdicts = list(threads.map(client, range(64)))
        assert 429 in server.codes() and max(server.codes()) < 500
    assert [verdict.status for verdict in verdicts] == ["runtime_error", "correct"] * 32
    assert all(f"client {number}." in verdicts[number].cause for number in range(0, 64, 2))


def test_sigterm_drains_and_leaves_nothing(real, threads):
    """The last test here, since it ends the server."""
    code, name = dawdler(1)
    with KernelEnv(server=real.url) as env:
        verdict = threads.submit(env.score, drift_task(), code)
        workers = descendants(real.process.pid)
        wait_until(lambda: named(name))
        real.process.terminate()
        assert verdict.result().status == "correct"
    assert real.process.wait() == 0
    assert "Submissions left to score: 1." in real.process.stderr.read()
    wait_until(lambda: not workers & set(parents()))


def test_it_stops_cleanly_when_nobody_reads_its_notices():
    with command() as server:
        server.process.stderr.close()
        server.process.terminate()
        assert server.process.wait() == 0
