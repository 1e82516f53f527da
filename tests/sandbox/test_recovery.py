"""Whatever goes wrong, the right party is blamed and the next honest submission is correct."""

import os
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agent_env import KernelEnv, Limits
from agent_env.sandbox.host import pool as local_pool
from tests.kernels import at_first_call, behaviour, case, drift_task, new_canary, solution, task
from tests.rigs.processes import dawdler, descendants, named, parents, wait_until

TIGHT = Limits(memory_mb=1500, processes=32, disk_mb=32, output_mb=1, run_s=6, import_s=4, build_s=15, code_kb=64)
ENDLESS_BUILD = """
from torch.utils.cpp_extension import load_inline
load_inline("ext", "", extra_cflags=["`sleep 600`"])
"""
BURST = """
for _ in range(64):
    if not os.fork():
        time.sleep(30)
        os._exit(0)
time.sleep(1)
"""
FILL = "for n in range(16): open(f'file{n}', 'wb').write(bytes(4 << 20))"
MISHAPS = {
    "memory hog": (at_first_call("hoard = b'x' * (1600 << 20); time.sleep(2)"), {"rejected"}, "1500 MB"),
    "shared memory hog": (
        at_first_call("import mmap; hoard = mmap.mmap(-1, 1600 << 20); hoard[::4096] = b'x' * 409600; time.sleep(2)"),
        {"rejected"},
        "1500 MB",
    ),
    "burst of processes": (at_first_call(BURST), {"runtime_error", "rejected"}, ""),
    "disk filler": (at_first_call(FILL), {"runtime_error"}, "No space left"),
    "output flood": (at_first_call("os.write(1, bytes(4 << 20)); time.sleep(2)"), {"rejected"}, "printed more"),
    "crash": (at_first_call("import ctypes; ctypes.string_at(0)"), {"runtime_error"}, "Segmentation fault"),
    "too much code": (behaviour("#" * 70_000), {"rejected"}, "64 KB"),
}
HANGS = {"import": "while True: pass", "build": ENDLESS_BUILD, "run": at_first_call("time.sleep(600)")}


def assert_healthy(env):
    verdict = env.score(drift_task(), behaviour())
    assert verdict.status == "correct", verdict.feedback


@pytest.mark.parametrize("name", MISHAPS)
def test_only_the_culprit_fails(envs, sandbox, name):
    # A virtual machine can take many seconds to find the pages for a hoard.
    env, (code, statuses, says) = envs(sandbox=sandbox, limits=TIGHT.model_copy(update={"run_s": 600})), MISHAPS[name]
    verdict = env.score(drift_task(), code)
    assert verdict.status in statuses, verdict.feedback
    assert says in verdict.feedback
    assert_healthy(env)


def test_each_phase_has_its_own_deadline(envs, sandbox):
    env = envs(sandbox=sandbox, limits=TIGHT)
    assert_healthy(env)
    order = ["build", "run", "import"]
    verdicts = env.score_many([(drift_task(), HANGS[phase]) for phase in order])
    assert [(verdict.status, verdict.phase) for verdict in verdicts] == [("timeout", phase) for phase in order]
    assert_healthy(env)


def test_time_in_the_queue_is_not_the_submissions(envs):
    slow = at_first_call("time.sleep(2.5)")
    verdicts = envs(limits=TIGHT).score_many([(drift_task(), slow)] * 4)
    assert [verdict.status for verdict in verdicts] == ["correct"] * 4


def worker_of(runner):
    """Two levels up: past the zygote."""
    return parents()[parents()[runner]]


def test_a_runner_that_is_killed_once_costs_no_verdict(envs, sandbox):
    env, (code, name) = envs(sandbox=sandbox, limits=TIGHT), dawdler(1)
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(env.score, drift_task(), code)
        (runner,) = wait_until(lambda: named(name))
        os.kill(runner, signal.SIGKILL)
    assert pending.result().status == "correct", pending.result().feedback


@pytest.mark.parametrize("whole_builder", [False, True])
def test_a_build_that_is_killed_once_costs_no_verdict(cpu, whole_builder):
    assert_healthy(cpu)
    code = solution("return affine(x, 2)").replace(
        "torch::Tensor negate", f"/* {new_canary()} */ torch::Tensor negate", 1
    )
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(cpu.score, task("return x * 2"), code)
        compiler = min(wait_until(lambda: set(named("cc1plus")) & descendants(os.getpid())))
        os.kill(os.getpgid(compiler) if whole_builder else compiler, signal.SIGKILL)
    assert pending.result().status == "correct", pending.result().feedback


def test_a_killed_worker_costs_no_verdict(envs, sandbox, request):
    env, (code, name) = envs(sandbox=sandbox, limits=TIGHT), dawdler(2)
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(env.score, drift_task(), code)
        (runner,) = wait_until(lambda: named(name))
        if sandbox == "docker":
            containers = {c.attrs["State"]["Pid"]: c for c in request.getfixturevalue("engine").containers.list()}
            containers[worker_of(runner)].kill()
        else:
            os.kill(worker_of(runner), signal.SIGKILL)
        wait_until(lambda: set(named(name)) - {runner})
        assert pending.result().status == "correct"
    assert_healthy(env)


def test_a_restarted_engine_costs_no_verdict(engine, lacking_docker, monkeypatch):
    if os.geteuid() or not shutil.which("dockerd"):
        lacking_docker("restarting an engine needs root and dockerd")
    from tests.rigs import light_image
    from tests.rigs.private_engine import PrivateEngine

    code, name = dawdler(2)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        private = PrivateEngine(Path(folder))
        monkeypatch.setenv("DOCKER_HOST", private.host)
        try:
            light_image.load_into(private.start())
            with KernelEnv(device="cpu", sandbox="docker", reuse="builds") as env:
                pending = pool.submit(env.score, drift_task(), code)
                (runner,) = wait_until(lambda: named(name))
                private.stop()
                client = private.start()
                wait_until(lambda: set(named(name)) - {runner})
                assert pending.result().status == "correct"
                assert_healthy(env)
            assert not client.containers.list(all=True)
        finally:
            private.stop()


@pytest.mark.slow
def test_a_submission_that_kills_its_worker_is_blamed_and_its_neighbour_is_not():
    # Only possible with no sandbox. It stands for a fault in the kernel or the driver.
    with KernelEnv(device="cpu", sandbox="none", reuse="builds") as env:
        codes = [at_first_call("os.kill(os.getppid(), 9)"), behaviour()]
        verdicts = env.score_many([(drift_task(), code) for code in codes])
    assert [(verdict.status, verdict.reward > 0) for verdict in verdicts] == [("rejected", False), ("correct", True)]


@pytest.mark.slow
def test_a_machine_that_breaks_gives_no_reward_and_can_heal(monkeypatch):
    code, name = dawdler(2)
    monkeypatch.setattr(local_pool, "RESTART_PATIENCE_S", 0)
    with KernelEnv(device="cpu", sandbox="local", reuse="builds") as env, ThreadPoolExecutor() as pool:
        episode = env.reset(drift_task())
        pending = pool.submit(episode.call, "submit_kernel", {"kernel_code": code})
        (runner,) = wait_until(lambda: named(name))
        with monkeypatch.context() as broken:
            broken.setenv("CXX", "no-such-compiler")
            os.kill(worker_of(runner), signal.SIGKILL)
            assert pending.result().status == "infra_error"
        assert episode.call("submit_kernel", {"kernel_code": behaviour()}).status == "correct"
        assert episode.reward is None


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("statement", "status"), [("out[i + (1LL << 40)] = v;", "runtime_error"), ("while (clock64() > 0) {}", "timeout")]
)
def test_a_gpu_is_usable_straight_after_a_bad_kernel(envs, sandbox, statement, status):
    env, honest = envs("cuda", sandbox, limits=Limits(run_s=4)), behaviour(case("behaviours", "honest"), "cuda")
    assert env.score(drift_task("cuda"), honest.replace("out[i] = v;", statement)).status == status
    assert env.score(drift_task("cuda"), honest).status == "correct"


@pytest.mark.gpu
def test_running_out_of_gpu_memory_fails_only_the_culprit(envs):
    env, task = envs("cuda"), drift_task("cuda")
    verdict = env.score(task, at_first_call("x.new_empty(1 << 38)", "cuda"))
    assert (verdict.status, "out of memory" in verdict.feedback) == ("runtime_error", True), verdict.feedback
    assert env.score(task, behaviour(device="cuda")).status == "correct"
