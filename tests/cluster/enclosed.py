"""The tests that need a cluster. `test_on_a_cluster.py` runs them, where Ray can reach nothing outside."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest
import ray

from agent_env import InputError, KernelEnv, SetupError
from agent_env.cluster import driver_pool
from agent_env.cluster import pool as ray_pool
from agent_env.cluster.places import MARK
from agent_env.execution.pool import Attempt
from agent_env.jobs import BaselineJob, ValidateJob
from agent_env.sandbox.host.gpus import visible_gpus
from tests.cluster.acting_executor import ActingExecutor
from tests.cluster.edited_executor import edited_executor
from tests.cluster.light_executor import light_executor
from tests.kernels import ROOT, at_first_call, behaviour, drift_task, task
from tests.rigs import light_image
from tests.rigs.private_engine import PrivateEngine
from tests.rigs.processes import dawdler, descendants, named, parents, wait_until
from tests.rigs.ray_cluster import Nodes
from tests.serving.rig import command
from tests.test_cli import run

TASK = drift_task()


@pytest.fixture
def nodes():
    nodes = Nodes()
    yield nodes
    ray.shutdown()
    nodes.close()


@pytest.fixture
def connected(nodes):
    """As a trainer is. The pool is then in this process, where a test can change its patience and look into it."""
    ray.init(nodes.address)


@pytest.fixture
def gpu_node(nodes, tmp_path, monkeypatch):
    """Adds a node whose GPUs are only declared, and whose executors only act."""
    monkeypatch.setattr("agent_env.cluster.executor.node_executor", ActingExecutor)
    monkeypatch.setenv("AGENT_ENV_CACHE", str(tmp_path))

    def add(hardware="H100", gpus=1, **options):
        (file := tmp_path / f"hardware{os.urandom(4).hex()}").write_text(hardware)
        variables = {"HARDWARE": str(file), "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
        node = nodes.add(num_gpus=gpus, env_vars=variables, **options)
        node.hardware = file
        return node

    return add


class Scene(NamedTuple):
    node_id: str
    gpu: str
    pid: str


def scene_of(verdict):
    assert verdict.status == "correct", verdict.cause
    return Scene(*verdict.cause.split())


def scenes_under_load(env):
    return set(map(scene_of, env.score_many((TASK, f"number = {os.urandom(8).hex()!r}") for _ in range(24))))


def workers():
    return processes_running(b"agent_env.sandbox.worker")


def drivers():
    return processes_running(b"agent_env.cluster.driver")


def processes_running(module):
    """Only the test's own can be seen from here."""
    found = set()
    for pid in parents():
        with suppress(OSError):
            found |= {pid} if module in Path(f"/proc/{pid}/cmdline").read_bytes() else set()
    return found


def test_all_nodes_report_the_same_baseline(nodes, connected, monkeypatch):
    """The caches are off, so only the cluster's head can carry a profile from one node to another."""
    monkeypatch.setattr(ray_pool, "STARTUP_WAIT_S", 600)
    nodes.add()
    job = ValidateJob(task=task("time.sleep(0.004); return x * 2", extra="import time"))
    with KernelEnv(ray=nodes.address, device="cpu", sandbox="local", reuse="builds") as env:
        env.machine()
        first, second = (actor.run(Attempt(job, "", alone=False)) for actor in env._start().executor.pool.ready())
    assert first.status == "correct", first.feedback
    assert first.baseline == second.baseline


@pytest.mark.full
def test_a_reset_has_one_node_prepare_the_baseline_for_all(nodes, connected, monkeypatch, tmp_path):
    monkeypatch.setattr(ray_pool, "STARTUP_WAIT_S", 600)
    nodes.add()
    log = tmp_path / "log"
    notes = f"import time\ntorch.compile = lambda model: open({str(log)!r}, 'a').write('try ') / 0"
    job = BaselineJob(task=task("time.sleep(0.02); return x * 2", extra=notes))
    with KernelEnv(ray=nodes.address, device="cpu", sandbox="none", baseline="best", reuse="builds") as env:
        env.reset(job.task)
        wait_until(log.exists, 600)
        first, second = (actor.run(Attempt(job, "", alone=False)) for actor in env._start().executor.pool.ready())
    assert first.forms == second.forms and "ZeroDivisionError" in first.forms["compile"]
    assert log.read_text().split() == ["try"] * 2


def submission(number):
    """With the status that it deserves, and what shows that the verdict is its own."""
    mark = f"number {number}."
    return [
        (behaviour(f"NUMBER = {number}\nclass ModelNew(Honest): pass"), "correct", ""),
        (f"raise ValueError({mark!r})", "runtime_error", mark),
        (at_first_call(f"raise ValueError({mark!r})"), "runtime_error", mark),
        (
            behaviour(f"class ModelNew(Honest):\n    def forward(s, x): return super().forward(x) + {number}"),
            "incorrect",
            "",
        ),
    ][number % 4]


@pytest.mark.parametrize("count", [12, pytest.param(100, marks=pytest.mark.full)])
def test_a_node_is_killed_among_real_submissions(nodes, connected, caplog, monkeypatch, count):
    monkeypatch.setattr(ray_pool, "STARTUP_WAIT_S", 600)
    doomed, cases = nodes.add(), [submission(number) for number in range(count)]
    with (
        KernelEnv(ray=nodes.address, device="cpu", sandbox="local", reuse="builds") as env,
        ThreadPoolExecutor(8) as pool,
    ):
        scoring = [pool.submit(env.score, TASK, code) for code, _, _ in cases]
        wait_until(lambda: sum(each.done() for each in scoring) >= count // 4, 600)
        on_it = descendants(doomed.all_processes["raylet"][0].process.pid)
        assert on_it & workers() and workers() - on_it
        nodes.kill(doomed)
        unfinished = sum(not each.done() for each in scoring)
        verdicts = [each.result() for each in scoring]
        wait_until(lambda: not on_it & workers())
    print(f"{unfinished} were unfinished at the kill. {Counter(verdict.status for verdict in verdicts)}")
    assert unfinished and "Lost an actor" in caplog.text
    for verdict, (_, status, mark) in zip(verdicts, cases, strict=True):
        assert (verdict.status, mark in verdict.cause) == (status, True), verdict.feedback
    wait_until(lambda: not workers())


def test_the_caller_outlives_the_head_and_rejoins_a_new_one(nodes, gpu_node, tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("RAY_gcs_rpc_server_reconnect_timeout_s", "5")
    monkeypatch.setattr(driver_pool, "REJOIN_EVERY_S", 0.5)
    gpu_node()
    with ThreadPoolExecutor() as pool, KernelEnv(ray=nodes.address, reuse="builds") as env:
        env.machine()
        waiting = pool.submit(env.score, TASK, f"wait for {tmp_path / 'go'}")
        nodes.kill_all()
        wait_until(lambda: "Lost the Ray cluster" in caplog.text, 120)
        (tmp_path / "go").touch()
        nodes.start_head()
        node = gpu_node()
        assert scene_of(waiting.result()).node_id == node.node_id
        monkeypatch.setattr(driver_pool, "PATIENCE_S", 0)
        nodes.kill_all()
        wait_until(lambda: not drivers(), 120)  # an actor outlives its node for a moment, and would answer
        with pytest.raises(SetupError, match="has not come back: no Ray cluster answers"):
            env.score(TASK, "pass")
    assert not drivers() and not ray.is_initialized()


@pytest.mark.full
def test_a_cluster_that_comes_back_with_other_gpus_gives_no_verdict(nodes, gpu_node, monkeypatch):
    monkeypatch.setenv("RAY_gcs_rpc_server_reconnect_timeout_s", "5")
    gpu_node()
    with KernelEnv(ray=nodes.address) as env:
        env.machine()
        nodes.kill_all()
        wait_until(lambda: not drivers(), 120)
        nodes.start_head()
        gpu_node("A100")
        with pytest.raises(SetupError, match=r"came back with A100 .* and had H100"):
            env.score(TASK, "pass")


@pytest.mark.full
def test_beside_a_trainer(nodes, gpu_node, monkeypatch):
    monkeypatch.setattr(ray_pool, "STARTUP_WAIT_S", 1)
    node = gpu_node(gpus=3)
    ray.init(nodes.address)

    @ray.remote(num_gpus=1)
    class Trainer:
        def play(self, env):
            import agent_env.cluster.executor

            agent_env.cluster.executor.node_executor = ActingExecutor
            agent_env.cluster.pool.STARTUP_WAIT_S = 1
            with env:
                return str(ray.get_gpu_ids()[0]), env.score(TASK, "pass")

    trainer = Trainer.remote()
    ray.get(trainer.__ray_ready__.remote())
    with KernelEnv(ray="auto", reuse="builds") as env:
        scenes = wait_until(lambda: len(seen := scenes_under_load(env)) == 2 and seen)
        trainers_gpu, verdict = ray.get(trainer.play.remote(env))
        assert {scene.node_id for scene in scenes} == {node.node_id}
        assert {scene.gpu for scene in scenes} == {"0", "1", "2"} - {trainers_gpu}
        assert scene_of(verdict) in scenes, "a pickled copy shares the actors"
        assert scenes_under_load(env) == scenes, "and doesn't end them when it closes"
    assert ray.is_initialized()
    wait_until(lambda: ray.available_resources().get("GPU") == 2)
    with pytest.raises(InputError, match="is in the Ray cluster at"):
        KernelEnv(ray="127.0.0.1:1").machine()


@pytest.mark.full
def test_gpus_that_are_all_held_give_an_error_and_are_used_once_free(nodes, gpu_node, monkeypatch):
    monkeypatch.setattr(ray_pool, "FIRST_PATIENCE_S", 2)
    node = gpu_node()
    ray.init(nodes.address)
    ray.get((held := ray.util.placement_group([{"GPU": 1}])).ready())
    with KernelEnv(ray=nodes.address) as env:
        with pytest.raises(SetupError, match="Is every GPU held"):
            env.score(TASK, "pass")
        monkeypatch.setattr(ray_pool, "FIRST_PATIENCE_S", 120)
        ray.util.remove_placement_group(held)
        wait_until(lambda: not env._start().executor.pool._obstacle)
        assert scene_of(env.score(TASK, "pass")).node_id == node.node_id


@pytest.mark.full
def test_work_waits_for_a_marked_node_to_join_and_keeps_its_verdicts(
    nodes, connected, gpu_node, tmp_path, caplog, monkeypatch
):
    gpu_node("a trainer's")
    first = gpu_node(gpus=2, resources={MARK: 1})
    with KernelEnv(ray=nodes.address) as env, ThreadPoolExecutor() as pool:
        earlier = env.score(TASK, "pass")
        assert scenes_under_load(env) == {scene_of(earlier)} and scene_of(earlier).node_id == first.node_id
        waiting = pool.submit(env.score, TASK, f"wait for {tmp_path / 'go'}")
        nodes.kill(first)
        gpu_node("A100", resources={MARK: 1})
        wait_until(lambda: "it has A100" in caplog.text)
        (tmp_path / "go").touch()
        second = gpu_node(resources={MARK: 1})
        assert scene_of(waiting.result()).node_id == second.node_id
        again = env.score(TASK, "\N{BYTE ORDER MARK}pass  # once more")
        assert (again.cached, again.cause) == (True, earlier.cause)
        monkeypatch.setattr(ray_pool, "PATIENCE_S", 1)
        nodes.kill(second)
        with pytest.raises(SetupError, match="can't score"):
            env.score(TASK, f"wait for {tmp_path / 'never'}")


@pytest.mark.full
def test_work_leaves_a_node_that_falls_silent(nodes, connected, gpu_node, monkeypatch):
    monkeypatch.setattr(ray_pool, "STARTUP_WAIT_S", 120)
    by_id = {node.node_id: node for node in (gpu_node(), gpu_node())}
    with KernelEnv(ray=nodes.address, reuse="builds") as env:
        home = scene_of(env.score(TASK, "pass"))
        silent = int(home.pid), by_id[home.node_id].all_processes["raylet"][0].process.pid
        for pid in silent:
            os.kill(pid, signal.SIGSTOP)
        assert scene_of(env.score(TASK, "pass")).node_id != home.node_id
        for pid in silent:
            os.kill(pid, signal.SIGKILL)


@pytest.mark.full
def test_a_mixed_cluster_is_refused(nodes, connected, gpu_node, monkeypatch):
    monkeypatch.setattr(ray_pool, "STARTUP_WAIT_S", 120)
    gpu_node("A100"), gpu_node("H100")
    with KernelEnv(ray=nodes.address) as env, pytest.raises(SetupError, match=r"mixes A100 .* and H100"):
        env.score(TASK, "pass")


@pytest.mark.full
def test_an_actor_that_restarts_on_another_kind_of_gpu_gives_no_verdict(nodes, gpu_node, caplog):
    by_id = {node.node_id: node for node in (gpu_node(), gpu_node())}
    with KernelEnv(ray=nodes.address, reuse="builds") as env:
        home = wait_until(lambda: len(scenes_under_load(env)) == 2 and scene_of(env.score(TASK, "pass")))
        assert {scene_of(env.score(TASK, f"n = {n}")) for n in range(4)} == {home}
        by_id[home.node_id].hardware.write_text("A100")
        os.kill(int(home.pid), signal.SIGKILL)
        wait_until(lambda: len(set(named("ray::ScoringAct")) - {int(home.pid)}) == 2)
        while "it has A100" not in caplog.text:
            assert scene_of(env.score(TASK, "pass")).node_id != home.node_id


@pytest.mark.full
def test_a_submission_that_ends_its_actor_earns_0_and_harms_no_other(nodes, gpu_node):
    gpu_node()
    with KernelEnv(ray=nodes.address) as env, KernelEnv(ray=nodes.address) as other, ThreadPoolExecutor() as pool:
        env.machine(), other.machine()
        bystanders = [pool.submit(each.score, TASK, f"n = {n}") for n, each in enumerate([env, other] * 2)]
        verdict = env.score(TASK, "end the actor")
        assert (verdict.status, verdict.reward) == ("rejected", 0)
        assert [each.result().status for each in bystanders] == ["correct"] * 4


@pytest.mark.full
def test_broken_nodes_are_named_and_cost_no_verdict(nodes, gpu_node, caplog, monkeypatch):
    with pytest.raises(SetupError, match="has a GPU"):
        KernelEnv(ray=nodes.address).machine()
    assert not drivers()
    gpu_node("no compiler")
    with KernelEnv(ray=nodes.address) as env, pytest.raises(SetupError, match=r"on 127\.0\.0\.1 .*: no C\+\+ compiler"):
        env.machine()
    ray.init(nodes.address)
    monkeypatch.setattr(ray_pool, "STARTUP_WAIT_S", 120)
    gpu_node("sick H100")
    gpu_node().hardware.unlink()
    sound = gpu_node()
    with KernelEnv(ray=nodes.address) as env:
        assert {scene.node_id for scene in scenes_under_load(env)} == {sound.node_id}
    assert "no C++ compiler" in caplog.text and "FileNotFoundError" in caplog.text


@pytest.mark.full
def test_callers_outlive_the_one_that_created_their_actor(nodes, connected, gpu_node, tmp_path):
    gpu_node()
    with KernelEnv(ray=nodes.address) as creator, KernelEnv(ray=nodes.address) as other, ThreadPoolExecutor() as pool:
        first = scene_of(creator.score(TASK, "pass"))
        assert scene_of(other.score(TASK, "n = 1")) == first
        ended, kept = (pool.submit(env.score, TASK, f"wait for {tmp_path / 'go'}") for env in (creator, other))
        wait_until(lambda: all(env._start().executor.pool._calls for env in (creator, other)))
        creator.close()
        with pytest.raises(SetupError, match="closed"):
            ended.result()
        (tmp_path / "go").touch()
        assert scene_of(kept.result()).pid != first.pid


@pytest.mark.full
def test_rescore_prints_one_document_though_a_node_dies(nodes, tmp_path):
    doomed, (slow, name) = nodes.add(), dawdler(6)
    rows = [{"task_id": "drift_cpu", "kernel_code": f"{slow}\nNUMBER = {number}"} for number in range(6)]
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = "--task", TASK, "--out", tmp_path / "run", "--ray", nodes.address, "--device", "cpu", "--json"
    with ThreadPoolExecutor() as pool:
        rescoring = pool.submit(run, "rescore", log, *options)
        wait_until(lambda: named(name))
        nodes.kill(doomed)
    done = rescoring.result()
    print(done.stderr)
    assert (done.returncode, json.loads(done.stdout)["summary"]["statuses"]) == (0, {"correct": 6})


@pytest.mark.full
def test_a_server_on_the_cluster_grows_with_it_and_drains(nodes):
    with (
        command("--ray", nodes.address, "--reuse", "builds") as server,
        ThreadPoolExecutor() as pool,
        KernelEnv(server=server.url) as env,
    ):
        at_first = server.get("/v1/info").json()["capacity"]
        nodes.add()
        wait_until(lambda: server.get("/v1/info").json()["capacity"] == 2 * at_first)
        code, name = dawdler(3)
        verdict = pool.submit(env.score, TASK, code)
        wait_until(lambda: named(name))
        server.process.terminate()
        assert verdict.result().status == "correct"
        assert server.process.wait() == 0, server.process.stderr.read()
    wait_until(lambda: not workers())


@pytest.mark.full
def test_a_killed_caller_leaves_no_worker(nodes, tmp_path):
    slow, name = dawdler(60)
    (file := tmp_path / "slow.py").write_text(slow)
    arguments = [sys.executable, "-m", "agent_env", "score", TASK, file, "--device", "cpu", "--ray", nodes.address]
    with subprocess.Popen(arguments, cwd=ROOT) as caller:
        wait_until(lambda: named(name))
        caller.kill()
    wait_until(lambda: not workers() and not drivers(), 45)


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("dockerd"), reason="no dockerd")
@pytest.mark.skipif(light_image.UNBORROWABLE, reason=light_image.WHY_UNBORROWABLE)
def test_a_killed_node_leaves_no_container(nodes, monkeypatch):
    light_image.use(monkeypatch.setattr)
    monkeypatch.setattr("agent_env.cluster.executor.node_executor", light_executor)
    with tempfile.TemporaryDirectory() as folder:
        engine = PrivateEngine(Path(folder))
        try:
            light_image.load_into(client := engine.start())
            doomed, _ = (nodes.add(resources={MARK: 1}, env_vars={"DOCKER_HOST": engine.host}) for _ in range(2))
            with KernelEnv(ray=nodes.address, device="cpu", sandbox="docker", reuse="builds") as env:
                wait_until(lambda: env.machine() and len(client.api.containers()) == 2)
                nodes.kill(doomed)
                wait_until(lambda: len(client.api.containers(all=True)) == 1)
                verdict = env.score(TASK, behaviour())
            assert (verdict.status, verdict.machine.sandbox) == ("correct", "docker")
            wait_until(lambda: not client.api.containers(all=True))
        finally:
            engine.stop()


@pytest.mark.full
def test_a_node_with_other_source_is_refused(nodes, monkeypatch):
    monkeypatch.setattr("agent_env.cluster.executor.node_executor", edited_executor)
    nodes.add(resources={MARK: 1})
    with KernelEnv(ray=nodes.address, device="cpu") as env, pytest.raises(SetupError, match="another version"):
        env.machine()


@pytest.mark.full
@pytest.mark.skipif(bool(visible_gpus()), reason="the GPU would be real")
def test_a_gpu_that_is_only_declared_is_refused(nodes):
    nodes.add(num_gpus=1)
    with KernelEnv(ray=nodes.address, sandbox="local") as env, pytest.raises(SetupError, match="torch can't use"):
        env.score(TASK, "pass")


@pytest.mark.full
def test_the_example(nodes):
    done = run(nodes.address, "--device", "cpu", program=[sys.executable, "examples/ray_cluster.py"])
    assert (done.returncode, done.stdout.count("Correct."), done.stdout.count("Incorrect.")) == (0, 1, 1), done.stderr
