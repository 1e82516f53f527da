"""Which confinement a worker gets on which machine, and what it says where there is none."""

import json
import os
import subprocess
import sys

import pytest

from agent_env import SetupError
from agent_env.cli.doctor import _sandbox_and_compiler
from agent_env.records import Machine
from agent_env.sandbox.isolation import landlock, refusal, scratch
from agent_env.sandbox.isolation.enclosure import Enclosure
from agent_env.sandbox.worker.watchdog import memory_kb
from tests.kernels import ROOT

needs_landlock = pytest.mark.skipif(not landlock.is_usable(), reason="no Landlock")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")
START = """
import json, os, sys
from pathlib import Path
from agent_env.errors import SetupError
from agent_env.sandbox.isolation import enclosure, landlock, linux, namespaces, scratch, seccomp

folder = Path(sys.argv[1])

def refuse(*calls):
    rules = seccomp.Filter()
    for call in calls:
        rules.refuse(call)
    rules.load()

def own_mounts():
    linux.call("unshare", linux.CLONE_NEWNS)
    linux.mount(None, "/", None, linux.MS_REC | linux.MS_PRIVATE)
"""
ENCLOSE = """
try:
    found = enclosure.enclose("local", 60600, folder)
    print(json.dumps([found.layers, found.notice]))
except SetupError as error:
    print(json.dumps([None, str(error)]))
"""
# As under enroot, or in a pod with a user namespace, once NVIDIA's hook has run.
PROC_MOUNTED_OVER = "own_mounts(); linux.mount('tmpfs', '/proc/driver', 'tmpfs', 0); namespaces.enter_user_namespace()"


def run(script, folder):
    return json.loads(subprocess.check_output([sys.executable, "-c", START + script, folder], cwd=ROOT))


@needs_landlock
@pytest.mark.parametrize(
    ("machine", "fault"),
    [
        pytest.param("refuse('unshare')", "unshare", id="pod"),
        pytest.param("refuse('mount')", "mount /:", id="a namespace with no rights in it"),
        pytest.param("refuse('pivot_root')", "pivot_root", id="no private root"),
        pytest.param(PROC_MOUNTED_OVER, "mount /proc", id="proc mounted over", marks=needs_root),
    ],
)
def test_where_namespaces_fail_at_any_step_landlock_takes_over_and_says_so(machine, fault, tmp_path):
    layers, notice = run(machine + ENCLOSE, tmp_path)
    assert (layers, fault in notice, os.listdir(tmp_path)) == (["landlock", "seccomp"], True, [])


@needs_root
def test_where_landlock_is_missing_the_layers_and_the_doctor_say_so(tmp_path):
    layers, _ = run("refuse(landlock.CREATE_RULESET)" + ENCLOSE, tmp_path)
    assert layers == ["namespaces", "users", "seccomp"]
    machine = Machine(sandbox="local", layers=layers, gpu=None, cpu="", torch="", compiler="", cuda=None)
    (check,) = (check for check in _sandbox_and_compiler(machine) if check.name == "layers")
    assert (check.result, check.detail.startswith("namespaces, users, seccomp. Landlock is missing")) == ("note", True)


@pytest.mark.parametrize("missing", ["refuse(landlock.CREATE_RULESET)", "landlock.version = lambda: 1"])
def test_with_neither_it_refuses(missing, tmp_path):
    layers, reason = run(f"refuse('unshare'); {missing}{ENCLOSE}", tmp_path)
    assert (layers, "no Landlock" in reason, "To allow namespaces" in reason) == (None, True, True)


@pytest.mark.parametrize(
    ("sysctl", "value", "mounted", "named"),
    [
        ("kernel/apparmor_restrict_unprivileged_userns", 1, "sys/fs/binfmt_misc", "unprivileged_userns=0"),
        ("kernel/unprivileged_userns_clone", 0, None, "kernel.unprivileged_userns_clone=1"),
        ("user/max_user_namespaces", 0, None, "user.max_user_namespaces="),
        ("kernel/apparmor_restrict_unprivileged_userns", 0, None, "SYS_ADMIN"),
        ("kernel/apparmor_restrict_unprivileged_userns", 1, "driver/nvidia", "SYS_ADMIN"),
    ],
)
def test_the_refusal_names_the_one_setting_that_would_help(sysctl, value, mounted, named, tmp_path, monkeypatch):
    (tmp_path / sysctl).parent.mkdir()
    (tmp_path / sysctl).write_text(f"{value}\n")
    monkeypatch.setattr(refusal, "SYSCTLS", tmp_path)
    monkeypatch.setattr(refusal, "mounts_under", lambda proc: [proc / mounted] if mounted else [])
    assert named in refusal.nothing_is_left("a fault")


def test_no_sandbox_has_no_layers_and_an_old_verdict_does_not_say():
    assert Enclosure("none").layers == ()
    old = {"sandbox": "local", "gpu": None, "cpu": "", "torch": "", "compiler": "", "cuda": None}
    assert Machine.model_validate(old).layers is None


def test_memory_is_counted_where_the_kernel_gives_only_the_whole():
    assert memory_kb({b"VmRSS": 900, b"RssAnon": 500, b"RssShmem": 100}) == 600
    assert memory_kb({b"VmRSS": 900}) == 900


@needs_root
def test_a_folder_with_a_mount_in_it_is_not_wiped(tmp_path):
    for name in ("the host's", "scratch/a b"):
        (tmp_path / name).mkdir(parents=True)
    (canary := tmp_path / "the host's/canary").touch()
    script = """
own_mounts()
linux.mount(folder / "the host's", folder / "scratch/a b", None, linux.MS_BIND)
scratch.remove(folder / "scratch")
print(json.dumps(scratch.wipe(folder / "scratch")))
"""
    assert (run(script, tmp_path), canary.exists()) == (False, True)


@needs_root
def test_a_mount_that_comes_into_a_private_scratch_folder_with_a_readable_one_is_read_only(tmp_path):
    if not tmp_path.is_relative_to("/tmp"):
        pytest.skip("the tests' folders are not under /tmp")
    for name in ("the host's", "readable/mounted"):
        (tmp_path / name).mkdir(parents=True)
    script = """
own_mounts()
linux.mount(folder / "the host's", folder / "readable/mounted", None, linux.MS_BIND)
namespaces.enter_private_root([folder / "readable"], (), (), (), 1)
print(json.dumps([os.access(each, os.W_OK) for each in ("/tmp", folder / "readable/mounted")]))
"""
    assert run(script, tmp_path) == [True, False]


def test_without_landlock_a_mount_in_a_scratch_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "mounts_under", lambda folder: [folder / "nvidia-mps"])
    monkeypatch.setattr(landlock, "version", lambda: 0)
    with pytest.raises(SetupError, match="nvidia-mps is mounted"):
        scratch.clear_of_mounts(tmp_path)


def test_measuring_and_wiping_follow_no_link(tmp_path):
    for name in ("outside", "scratch/closed"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "file").write_bytes(os.urandom(1 << 20))
    outside, folder = tmp_path / "outside", tmp_path / "scratch"
    (folder / "link").symlink_to(outside)
    (folder / "closed").chmod(0)
    outside.chmod(0o500)
    assert 1 << 20 <= scratch.bytes_in(folder) < 2 << 20
    (folder / "closed").chmod(0)
    scratch.remove(folder)
    assert (folder.exists(), os.listdir(outside), outside.stat().st_mode & 0o777) == (False, ["file"], 0o500)
