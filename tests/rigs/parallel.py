"""A pytest plugin that keeps the processes of pytest-xdist out of each other's way. It does nothing in a serial run."""

import fcntl
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from agent_env.sandbox.isolation import linux

CPU_LOCK = Path("/tmp/agent-env-cpu.lock")


def is_parallel(config):
    return hasattr(config, "workerinput")


def pytest_configure(config):
    if is_parallel(config):
        number = int(config.workerinput["workerid"].removeprefix("gw"))
        if cores := own_cores(sorted(os.sched_getaffinity(0)), number, config.workerinput["workercount"]):
            # So that one process's work is neither in the other's timings nor counted against its deadlines.
            os.sched_setaffinity(0, cores)
            with suppress(PermissionError):
                use_own_cpu_lock(config)
    elif config.getoption("dist", "no") not in ("no", "loadgroup"):
        raise pytest.UsageError("some tests must share a process: add --dist loadgroup, as `make test` does")


def own_cores(cores, number, processes):
    """None if there are too few. The process that replaces a crashed one has a higher number, and gets none either."""
    each = len(cores) // processes
    return cores[number * each : (number + 1) * each] if number < processes else []


def use_own_cpu_lock(config):
    """Workers that time on different cores need not take turns. Only root can arrange that, so others' do."""
    linux.call("unshare", linux.CLONE_NEWNS)
    linux.mount(None, "/", None, linux.MS_REC | linux.MS_PRIVATE)
    fd, own = tempfile.mkstemp(prefix="agent-env-tests-")
    os.close(fd)
    config.add_cleanup(Path(own).unlink)
    os.chmod(own, 0o444)
    with suppress(FileExistsError):
        CPU_LOCK.touch(exist_ok=False)
        CPU_LOCK.chmod(0o444)
    linux.mount(own, CPU_LOCK, None, linux.MS_BIND)


def group_of(item):
    """The tests of a group run in one process, one after another."""
    if item.get_closest_marker("alone"):
        return "alone"
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    # Tests count the engine's containers, share its image, and fill the GPU's memory.
    if "engine" in item.fixturenames or parameters.get("sandbox") == "docker" or item.get_closest_marker("gpu"):
        return "docker-and-gpu"
    # A file's fixtures are then made once.
    return item.nodeid.partition("::")[0]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if is_parallel(config):
        for item in items:
            item.add_marker(pytest.mark.xdist_group(group_of(item)))
        # Each waits for the tests under way to end, and later on some of those take minutes.
        items.sort(key=lambda item: not item.get_closest_marker("alone"))


@pytest.fixture(autouse=True)
def alone_if_marked(request, tmp_path_factory):
    if not is_parallel(request.config):
        yield
        return
    shared = tmp_path_factory.getbasetemp().parent
    with open(shared / "running.lock", "w") as running:
        # flock lets sharers overtake one that waits to be alone, so all queue at a second lock.
        with open(shared / "waiting.lock", "w") as waiting:
            fcntl.flock(waiting, fcntl.LOCK_EX)
            fcntl.flock(running, fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH)
        yield
        # Closing would not do, since a fork of the test may still have the file.
        fcntl.flock(running, fcntl.LOCK_UN)
