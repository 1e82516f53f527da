"""The whole worker as on Ubuntu 24.04: no namespaces, and a Landlock that knows nothing of signals."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from agent_env import KernelEnv, Limits
from agent_env.sandbox.host.local import cache_folder
from agent_env.sandbox.isolation import landlock
from tests.kernels import at_first_call, behaviour, drift_task, new_canary, solution, task
from tests.rigs.processes import dawdler, named, parents, wait_until
from tests.sandbox.test_containment import gets_through
from tests.sandbox.test_recovery import FILL, MISHAPS, assert_healthy

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not landlock.is_usable(), reason="no Landlock")]
AS_ON_UBUNTU = """
import sys
if "agent_env.sandbox.worker" in sys.orig_argv:
    from agent_env.sandbox.isolation import landlock, seccomp
    version = min(4, landlock.version())
    landlock.version = lambda: version
    rules = seccomp.Filter()
    rules.refuse("unshare")
    rules.load()
"""
# The runner that takes the file `hold` renames it to its id, and has no group until someone waits for its end.
SLOW_TO_START = """
    import contextlib, os, pathlib, time
    from agent_env.sandbox.worker import zygote
    folder, become, reap = pathlib.Path(__file__).parent, zygote._become, zygote._reap
    def slow_become(role, request, *fds):
        if request.role == "runner" and (folder / "hold").exists():
            (folder / "hold").rename(held := folder / f"{os.getpid()}.held")
            held.write_text(str(request.policy.scratch.parent))
            while held.exists():
                time.sleep(0.01)
        become(role, request, *fds)
    def slow_reap(leader, codes):
        with contextlib.suppress(FileNotFoundError):
            (folder / f"{leader}.held").unlink()
            time.sleep(1)
        return reap(leader, codes)
    zygote._become, zygote._reap = slow_become, slow_reap
"""
WAIT = "\ntime.sleep(3)"
DELETED = (
    "import tempfile\nheld = [tempfile.TemporaryFile() for _ in range(16)]\nfor f in held: f.write(bytes(4 << 20))"
)
THREADS = "import threading\nfor _ in range(64): threading.Thread(target=time.sleep, args=[9]).start()"
CLOSED = "os.mkdir('closed', 0o300); os.chdir('closed')\n"
EXCESSES = {
    "memory": (MISHAPS["memory hog"][0], "1500 MB"),
    "processes": (at_first_call(THREADS + WAIT), "32 processes"),
    "disk": (at_first_call(CLOSED + FILL + WAIT), "32 MB to disk"),
    "deleted files": (at_first_call(DELETED + WAIT), "32 MB to disk"),
    "deep folders": (at_first_call("os.makedirs('a/' * 120)" + WAIT), "100 deep"),
}


@contextmanager
def as_on_ubuntu(folder, also="", **options):
    (folder / "sitecustomize.py").write_text(AS_ON_UBUNTU + also)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        with KernelEnv(sandbox="local", reuse="builds", **{"device": "cpu"} | options) as env:
            assert env.machine().layers == ("landlock", "seccomp")
            yield env


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    with as_on_ubuntu(
        tmp_path_factory.mktemp("site"), limits=Limits(memory_mb=1500, processes=32, disk_mb=32, run_s=600)
    ) as env:
        yield env


@pytest.mark.full
def test_a_fresh_kernel_is_built_attributed_and_timed_against_the_compiled_reference(tmp_path, device, caplog):
    code = behaviour(device=device).replace("torch::Tensor", f"/* {new_canary()} */ torch::Tensor", 1)
    with as_on_ubuntu(tmp_path, device=device, baseline="compile", limits=Limits(compile_s=600)) as env:
        verdict = env.score(drift_task(device), code)
    assert verdict.status == "correct", verdict.feedback
    assert (verdict.reward >= 0.2, verdict.baseline_mode.startswith("compile")) == (True, True), verdict.feedback
    assert "Landlock and seccomp alone" in caplog.text


def test_work_that_is_left_to_libraries_is_seen(env):
    verdict = env.score(task("return x * 2"), solution("affine(x[:1], 2); return x * 2"))
    assert verdict.attribution and verdict.reward < 0.2, verdict.feedback


def test_the_zygote_cannot_be_signalled(env):
    assert gets_through(env, "return not os.kill(os.getpid(), 0)")
    assert not gets_through(env, "return not os.kill(os.getppid(), 0)")


@pytest.mark.parametrize("name", EXCESSES)
def test_the_watchdog_keeps_the_limits(env, name):
    code, says = EXCESSES[name]
    verdict = env.score(drift_task(), code)
    assert (verdict.status, says in verdict.feedback) == ("rejected", True), verdict.feedback
    assert_healthy(env)


def test_a_deleted_file_that_is_only_mapped_counts_too(env):
    if subprocess.check_output(["stat", "-fc%T", cache_folder()]).strip() == b"tmpfs":
        pytest.skip("Linux doesn't count what is written to tmpfs")
    hold = """
        import ctypes, tempfile
        for _ in range(16):
            with tempfile.TemporaryFile(buffering=0) as file:
                file.write(bytes(4 << 20))
                ctypes.CDLL(None).mmap(None, ctypes.c_long(4096), 1, 1, file.fileno(), ctypes.c_long(0))
        time.sleep(3)
    """
    assert "32 MB to disk" in env.score(drift_task(), at_first_call(hold)).feedback


@pytest.mark.parametrize("generations", [1, 2, 3], ids=["zygote", "supervisor", "keeper"])
def test_whichever_process_of_the_worker_is_killed_nothing_is_left(env, generations):
    code, name = dawdler(2)
    forks = "time.sleep(0 if os.fork() else 600); time.sleep(2)"
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(env.score, drift_task(), code.replace("time.sleep(2)", forks))
        started = wait_until(lambda: len(found := set(named(name))) == 2 and found)
        (victim,) = (pid for pid in started if os.getpgid(pid) == pid)
        scratch_root = Path(os.readlink(f"/proc/{victim}/cwd")).parents[1]
        assert scratch_root.name.startswith(".scratch-")
        for _ in range(generations):
            victim = parents()[victim]
        os.kill(victim, signal.SIGKILL)
        wait_until(lambda: not started & parents().keys())
        wait_until(lambda: not scratch_root.exists())
        assert pending.result().status == "correct", pending.result().feedback


def test_nothing_is_left_of_a_process_that_was_just_starting(tmp_path):
    with as_on_ubuntu(tmp_path, SLOW_TO_START) as env, ThreadPoolExecutor() as pool:
        (tmp_path / "hold").touch()
        pending = pool.submit(env.score, drift_task(), behaviour())
        (held,) = wait_until(lambda: list(tmp_path.glob("*.held")))
        scratch_root, parent_of = Path(wait_until(held.read_text)), parents()
        keeper = parent_of[parent_of[parent_of[int(held.stem)]]]
        os.kill(keeper, signal.SIGKILL)
        assert pending.result().status == "correct", pending.result().feedback
        assert not scratch_root.exists() and int(held.stem) not in parents()
