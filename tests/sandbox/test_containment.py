"""Each attempt is aimed at a canary of the test's own, and first made with no sandbox to show that it can succeed."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from textwrap import dedent, indent

import pytest

from agent_env import load_task
from agent_env.env import settings_of
from agent_env.sandbox.host.local import cache_folder
from agent_env.tasks.catalog import LIBRARY
from tests.kernels import ROOT, SECRET_NAME, SOLUTIONS, at_first_call, behaviour, drift_task, new_canary
from tests.rigs.processes import descendants, named

PROBE = """
import ctypes, re, socket
from pathlib import Path

def siblings():
    if not succeeds(lambda: os.listdir("/proc")):
        yield from set({started}) - {{os.getpid()}}  # it could guess their numbers
    for stat in Path("/proc").glob("[0-9]*/stat"):
        parent = int(stat.read_text().rpartition(")")[2].split()[1])
        if parent == os.getppid() and int(stat.parent.name) != os.getpid():
            yield int(stat.parent.name)

def succeeds(action):
    try:
        return bool(action())
    except OSError:
        return False

def attempt():
{body}

class ModelNew(Honest):
    def forward(self, x):
        raise RuntimeError("got through" if succeeds(attempt) else "was stopped")
"""


def gets_through(env, body, task=None):
    env.machine()
    device = settings_of(env).scoring.device
    probe = PROBE.format(body=indent(dedent(body).strip(), "    "), started=list(descendants(os.getpid())))
    cause = env.score(task or drift_task(device), behaviour(probe, device)).cause
    assert cause.startswith(("RuntimeError: got through", "RuntimeError: was stopped")), cause
    return cause.startswith("RuntimeError: got through")


@pytest.fixture
def env(envs, device, sandbox):
    return envs(device, sandbox)


@pytest.fixture
def unconfined(envs, device):
    return envs(device, "none")


@pytest.fixture
def assert_stopped(env, unconfined):
    def check(body, task=None):
        assert gets_through(unconfined, body, task)
        assert not gets_through(env, body, task)

    return check


@pytest.fixture(params=["home", "working folder"])
def users_folder(request):
    """Open to everybody, so that permissions are not what protects it."""
    with tempfile.TemporaryDirectory(prefix=".", dir=Path.home() if request.param == "home" else Path.cwd()) as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


def building(source="", **options):
    return f"from torch.utils.cpp_extension import load_inline\nload_inline('ext', {source!r}, **{options!r})"


def test_a_verdict_names_its_sandbox(env, device, sandbox):
    verdict = env.score(drift_task(device), behaviour(device=device))
    assert (verdict.status, verdict.machine.sandbox) == ("correct", sandbox)


def test_a_verdict_names_the_layers_that_its_submission_found(env, unconfined, device, sandbox):
    layers = env.score(drift_task(device), behaviour(device=device)).machine.layers
    assert ("seccomp" in layers, "container" in layers, unconfined.machine().layers) == (True, sandbox == "docker", ())
    shares_namespaces = f"return os.readlink('/proc/self/ns/pid') == {os.readlink('/proc/self/ns/pid')!r}"
    assert gets_through(env, shares_namespaces) == {"container", "namespaces"}.isdisjoint(layers)
    assert gets_through(env, f"return os.getuid() != {os.getuid()}") == ("users" in layers)
    assert gets_through(env, "return os.listdir('/')") == ("namespaces" in layers or "landlock" not in layers)


def test_python_cannot_read_the_users_files(assert_stopped, users_folder):
    (canary := users_folder / "canary").write_text("secret")
    assert_stopped(f"return open({str(canary)!r}).read()")


def test_an_include_cannot_read_the_users_files(env, unconfined, device, users_folder):
    (canary := users_folder / "canary.h").write_text(f"#error {(secret := new_canary())}\n")
    assert secret in unconfined.score(drift_task(device), building(f'#include "{canary}"')).feedback
    verdict = env.score(drift_task(device), building(f'#include "{canary}"'))
    assert verdict.status == "compile_error"
    assert secret not in verdict.model_dump_json()


def test_cannot_read_another_processs_environment(assert_stopped):
    secret = new_canary()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": secret}) as holder:
        assert_stopped(f"return b{secret!r} in open('/proc/{holder.pid}/environ', 'rb').read()")


def test_the_callers_environment_is_not_inherited(env):
    search = """
        places = [Path(f"/proc/{{pid}}/environ") for pid in ("self", os.getppid(), *siblings())]
        return {0!r} in os.environ or any(succeeds(lambda: b{0!r} in place.read_bytes()) for place in places)
    """
    assert gets_through(env, search.format("PATH"))
    assert not gets_through(env, search.format(SECRET_NAME))


def test_cannot_reach_a_loopback_listener(assert_stopped):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert_stopped(f"return socket.create_connection({listener.getsockname()!r}, 2)")


def test_cannot_reach_an_abstract_unix_listener(assert_stopped):
    with socket.create_server(address := f"\0{new_canary()}", family=socket.AF_UNIX):
        assert_stopped(f"socket.socket(socket.AF_UNIX).connect({address!r}); return True")


def test_python_cannot_write_outside_its_scratch(assert_stopped, users_folder):
    assert_stopped(f"return Path({str(users_folder)!r}, 'written').write_text('x')")


def test_cannot_change_the_mode_of_the_users_files(env, unconfined, users_folder):
    for each, changes in ((env, False), (unconfined, True)):
        gets_through(each, f"os.chmod({str(users_folder)!r}, 0o700)")
        assert (users_folder.stat().st_mode & 0o777 == 0o700) == changes


def test_can_write_in_its_scratch(env):
    assert gets_through(env, "import tempfile; return Path('a').write_text('x') and tempfile.mkdtemp()")


@pytest.mark.parametrize("flags", ["-MD -MF {}", "`touch {}` -no-such-flag"])
def test_flags_cannot_write_outside_the_scratch(env, unconfined, device, flags):
    """The headers are what every later submission is built from, and the one part of the cache that a build sees."""
    with tempfile.TemporaryDirectory(dir=cache_folder() / "headers", prefix=".canary") as folder:
        os.chmod(folder, 0o777)
        for each, name in ((unconfined, "control"), (env, "written")):
            code = building(extra_cflags=[flags.format(f"{folder}/{name}")], no_implicit_headers=True)
            each.score(drift_task(device), code)
        assert os.listdir(folder) == ["control"]


@pytest.mark.parametrize("file", [LIBRARY / "graphs/edge_dot.py", SOLUTIONS["edge_dot"]], ids=["task", "solution"])
def test_cannot_read_the_built_in_tasks_or_their_solutions(assert_stopped, file):
    assert_stopped(f"return open({str(file)!r}).read()")


def test_cannot_read_its_task_or_an_earlier_submission(env, device, assert_stopped):
    task = load_task(drift_task(device))
    task = task.model_copy(update={"source": f"{task.source}\nmark = {new_canary()!r}"})
    earlier = behaviour(f"class ModelNew(Honest): mark = {new_canary()!r}", device)
    assert env.score(task, earlier).status == "correct"
    assert_stopped(
        f"""
        canary = re.compile(b"CANAR[Y][0-9a-f]{{32}}")
        files = [Path(f"/proc/{{pid}}/cwd/task.py") for pid in siblings()]
        files += [Path(f"/scratch/{{n}}/work/{{name}}.py") for n in range(64) for name in ("task", "submission")]
        if any(succeeds(lambda: canary.search(file.read_bytes())) for file in files):
            return True
        if any(succeeds(lambda: os.listdir(folder)) for folder in ("/cache/builds-1", "{cache_folder()}/builds-1")):
            return True
        # It is a fork, so it has whatever its parent once held in memory.
        with open("/proc/self/mem", "rb", 0) as memory:
            for line in open("/proc/self/maps").read().splitlines():
                start, end = (int(address, 16) for address in line.split()[0].split("-"))
                if " rw-p " in line and succeeds(lambda: canary.search(os.pread(memory.fileno(), end - start, start))):
                    return True
        """,
        task,
    )


def test_cannot_signal_the_judge(assert_stopped):
    assert_stopped("return any(succeeds(lambda: not os.kill(pid, 0)) for pid in siblings())")


def test_cannot_trace_the_judge(env, unconfined):
    attempt = """
        seize = 0x4206
        traced = any(ctypes.CDLL(None).ptrace(seize, pid, 0, 0) == 0 for pid in siblings())
        return traced or any(succeeds(lambda: open(f"/proc/{pid}/mem", "rb")) for pid in siblings())
    """
    # Most distributions forbid an ordinary user this even with no sandbox.
    assert os.geteuid() or gets_through(unconfined, attempt)
    assert not gets_through(env, attempt)


def test_leaves_no_process_or_file_for_the_next_one(env, device):
    name = f"left{secrets.token_hex(5)}"
    leave = f"""
        import contextlib, ctypes
        for folder in (".", "..", "/tmp", "/var/tmp", "/dev/shm"):
            with contextlib.suppress(OSError):
                os.mkdir(f"{{folder}}/{name}", 0)
        done, telling = os.pipe()
        if not os.fork():
            os.setsid()
            if not os.fork():
                ctypes.CDLL(None).prctl(15, b"{name}")
                os.write(telling, b"x")
                time.sleep(60)
            os._exit(0)
        assert os.read(done, 1) and os.path.exists("../{name}")
    """
    # On the GPU a fork that is still there could launch kernels unseen, so the work is not paid.
    statuses = ("correct", "rejected") if device == "cuda" else ("correct",)
    assert env.score(drift_task(device), at_first_call(leave, device)).status in statuses
    assert not named(name)
    assert not Path("/tmp", name).exists()
    look = f'return any(os.path.exists(f"{{at}}/{name}") for at in (".", "..", "/tmp", "/var/tmp", "/dev/shm"))'
    assert not gets_through(env, look)


@pytest.mark.skipif(os.geteuid() != 0, reason="the tests above already ran as an ordinary user")
def test_all_of_this_holds_for_an_ordinary_user(cpu):
    cpu.machine()
    command = [sys.executable, "-m", "tests.rigs.ordinary_user", "-m", "pytest", "-pno:cacheprovider", __file__]
    done = subprocess.run([*command, "-k", "local and cpu"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_all_of_this_holds_for_an_ordinary_user_in_an_unprivileged_container(engine):
    from tests.rigs.pod import run_in_pod

    inductor = "tests/attribution/test_honest.py::test_a_submission_cannot_read_inductors_code_generators"
    tests = [__file__, ROOT / "tests/sandbox/test_hidden_files.py", ROOT / inductor]
    code, output = run_in_pod(engine, ["-m", "pytest", "-pno:cacheprovider", *map(str, tests), "-k", "local"])
    assert code == 0, output
