"""What is compiled once for a toolchain is compiled again when it is damaged."""

import json
import os
import shutil
from types import SimpleNamespace

import pytest

from agent_env import KernelEnv
from agent_env.sandbox.builder.toolchain import inspect_toolchain
from agent_env.sandbox.contract.checksums import CHECKSUMS
from agent_env.sandbox.contract.control import control_task, unseen_control_code
from agent_env.sandbox.host.local import cache_folder
from agent_env.sandbox.worker.headers import Headers
from tests.test_cli import run

COMPILED = b"what the compiler wrote"
HEADER, LIBRARY = "prelude/native/prelude.h.gch", "common/support.so"


class InstantHeaders(Headers):
    def __init__(self, cache, prebuilt=None):
        self.made, self.notices = [], []
        super().__init__(SimpleNamespace(key="key"), cache, prebuilt, self.notices.append)

    def _precompile(self, variant, folder):
        self._write(folder / "native/prelude.h.gch", f"prelude{''.join(variant)}")

    def _make_common(self, folder):
        self._write(folder / "support.so", "common")

    def _write(self, file, name):
        file.write_bytes(COMPILED)
        self.made.append(name)


def zeroed(file):
    """As a power cut leaves it: with its size and its date."""
    status = file.stat()
    file.write_bytes(bytes(status.st_size))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


def cut_short(file):
    os.truncate(file, 4)


def test_a_sound_cache_is_left_alone(tmp_path):
    InstantHeaders(tmp_path)
    again = InstantHeaders(tmp_path)
    assert (again.made, again.notices) == ([], [])


@pytest.mark.parametrize("damage", [zeroed, cut_short, os.unlink])
@pytest.mark.parametrize("name", [HEADER, LIBRARY, "prelude/native/prelude.h", f"common/{CHECKSUMS}"])
def test_only_the_damaged_folder_is_compiled_again(tmp_path, name, damage):
    InstantHeaders(tmp_path)
    sound = (file := tmp_path / "key" / name).read_bytes()
    damage(file)
    again = InstantHeaders(tmp_path)
    assert (again.made, file.read_bytes()) == ([name.partition("/")[0]], sound)
    assert [str(file) in notice for notice in again.notices] == [True]


def test_damage_under_a_running_worker_is_mended_before_the_next_build(tmp_path):
    headers = InstantHeaders(tmp_path)
    for name in (HEADER, LIBRARY):
        cut_short(tmp_path / "key" / name)
    assert headers.prelude(()).with_suffix(".h.gch").read_bytes() == COMPILED
    assert (headers.common / "support.so").read_bytes() == COMPILED


def test_a_damaged_file_of_the_image_is_passed_over(tmp_path):
    InstantHeaders(image := tmp_path / "image")
    zeroed(image / "key" / LIBRARY)
    headers = InstantHeaders(tmp_path / "cache", image)
    assert (headers.made, headers.support_library.read_bytes()) == (["common"], COMPILED)
    assert headers.prelude(()).is_relative_to(image)


def test_the_header_that_was_used_longest_ago_makes_room(tmp_path, monkeypatch):
    monkeypatch.setattr("agent_env.sandbox.worker.headers.MAX_EXTRA_VARIANTS", 3)
    headers = InstantHeaders(tmp_path)
    for age, flag in enumerate(["-mavx", "-mfma", "-pthread"], 1):
        os.utime(headers.prelude((flag,)).parents[1], (age, age))
    headers.prelude(("-mavx",))
    headers.prelude(("-fopenmp",))
    kept = {folder.name for folder in (tmp_path / "key").glob("prelude-[mpf]*")}
    assert kept == {"prelude-mavx", "prelude-pthread", "prelude-fopenmp"}


@pytest.fixture
def own_cache(cpu, tmp_path, monkeypatch):
    """A copy of the headers that `cpu` uses."""
    cpu.machine()
    folder = f"headers/{inspect_toolchain().key}"
    copy = shutil.copytree(cache_folder() / folder, tmp_path / folder)
    monkeypatch.setenv("AGENT_ENV_CACHE", str(tmp_path))
    yield copy
    shutil.rmtree(copy)


@pytest.mark.full
def test_doctor_names_a_damaged_header_and_then_scores(own_cache):
    cut_short(own_cache / HEADER)
    done = run("doctor", "--device", "cpu", "--sandbox", "local", "--json")
    checks = {check["name"]: check for check in json.loads(done.stdout)}
    assert (checks["headers"]["result"], HEADER in checks["headers"]["detail"]) == ("note", True)
    assert (done.returncode, (own_cache / HEADER).stat().st_size > 1 << 20) == (0, True)


@pytest.mark.full
def test_a_support_library_that_is_damaged_between_two_kernels_costs_no_verdict(own_cache):
    code = unseen_control_code("cpu")
    with KernelEnv(device="cpu", sandbox="local", reuse="builds") as env:
        assert env.score(control_task(), code).status == "correct"
        (own_cache / LIBRARY).unlink()
        verdict = env.score(control_task(), code)
    assert verdict.status == "correct", verdict.feedback
