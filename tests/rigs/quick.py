"""A pytest plugin that keeps the quick tests quick. They are those without the mark `slow`.

A test gets that mark from its fixtures where they show that it starts a worker. Any other test finds a stand-in for the
compiler, and fails if that is called. Every worker calls the compiler as it starts, so this catches a worker too,
however many processes lie between it and the test.
"""

import shlex
import tempfile
from pathlib import Path

import pytest

# The last two start a Ray cluster and Chromium.
SLOW_FIXTURES = {"envs", "compile_only", "sandbox", "nodes", "browser"}
SLOW_MARKS = {"gpu", "full"}
ADVICE = "This test starts a worker or a compiler, so `make test-quick` must leave it out. Mark it @pytest.mark.slow."
FOLDER = pytest.StashKey[Path]()


def pytest_configure(config):
    temporary = tempfile.TemporaryDirectory(prefix="agent-env-tests-")
    config.add_cleanup(temporary.cleanup)
    folder = config.stash[FOLDER] = Path(temporary.name)
    (folder / "c++").write_text(f"#!/bin/sh\n: > {shlex.quote(str(folder / 'called'))}\nexit 1\n")
    (folder / "c++").chmod(0o755)


def pytest_itemcollected(item):
    if SLOW_FIXTURES.intersection(item.fixturenames) or SLOW_MARKS & {mark.name for mark in item.iter_markers()}:
        item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Not a fixture, since those of a wider scope would be set up before it."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("slow"):
            folder = item.config.stash[FOLDER]
            patch.setenv("CXX", str(folder / "c++"))
            # A worker in a container would have a compiler of its own.
            patch.setenv("DOCKER_HOST", f"unix://{folder}/no-engine")
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if (called := item.config.stash[FOLDER] / "called").exists():
        called.unlink()
        report.outcome, report.longrepr = "failed", ADVICE
    return report
