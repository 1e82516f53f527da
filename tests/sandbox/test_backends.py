"""A language is one module, which another package can add through an entry point."""

import json
import os
import shutil
from pathlib import Path

import pytest

from agent_env import KernelEnv, SetupError
from tests.kernels import behaviour, drift_task, new_canary, task

DOUBLE = task("return x * 2")
SUBMISSION = '''import ctypes, torch, c_backend

kernel = c_backend.compile_c("""
void twice(const float* x, float* out, long n) {{
    for (long i = 0; i < n; ++i) out[i] = {};
}}
""")

class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        kernel.twice(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(out.data_ptr()), ctypes.c_long(x.numel()))
        return out
'''


@pytest.fixture
def install(tmp_path, monkeypatch):
    """As pip would leave the package."""

    def install(entry="c = c_backend:C"):
        shutil.copy(Path(__file__).with_name("c_backend.py"), tmp_path)
        (info := tmp_path / "c_backend-1.0.dist-info").mkdir()
        (info / "METADATA").write_text("Name: c-backend\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[agent_env.backends]\n{entry}\n")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        return tmp_path / "c_backend.py"

    return install


@pytest.mark.slow
def test_a_backend_from_outside_is_found_compiled_loaded_and_recognised(install):
    module, right = install(), SUBMISSION.format(f"2 * x[i] /* {new_canary()} */")
    with KernelEnv(device="cpu", sandbox="local", reuse="builds") as env:
        first, again = env.score(DOUBLE, right), env.score(DOUBLE, right)
        wrong, broken = (env.score(DOUBLE, SUBMISSION.format(each)) for each in ("3 * x[i]", "2 * y[i]"))
        unused = env.score(DOUBLE, right.replace("return out", "return x * 2"))
        assert env.score(drift_task(), behaviour()).status == "correct"
    statuses = [each.status for each in (first, again, wrong, broken, unused)]
    assert statuses == ["correct", "correct", "incorrect", "compile_error", "rejected"], first.feedback
    assert [each.builds[0].cached for each in (first, again)] == [False, True]
    assert "line 5: 'y' undeclared" in broken.feedback
    assert first.machine.plugins[0].startswith("c 1.0 ")
    module.write_text(module.read_text().replace("-O2", "-O1"))
    with KernelEnv(device="cpu", sandbox="local", reuse="builds") as env:
        assert not env.score(DOUBLE, right).builds[0].cached


@pytest.mark.slow
def test_a_backend_whose_compiler_is_broken_is_named_before_anything_is_scored(install):
    module = install()
    module.write_text(module.read_text().replace('"-O2"', '"--no-such-flag"'))
    with (
        KernelEnv(device="cpu", sandbox="local", reuse="builds") as env,
        pytest.raises(SetupError, match="c is broken"),
    ):
        env.score(DOUBLE, SUBMISSION.format("2 * x[i]"))


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        ("c = no_such_module:C", "can't be imported"),
        ("c = c_backend:FILE", "not a subclass"),
        ("triton = c_backend:C", "two backends are named triton"),
    ],
)
@pytest.mark.slow
def test_a_wrong_entry_point_is_named(install, entry, says):
    install(entry)
    with KernelEnv(device="cpu", sandbox="local") as env, pytest.raises(SetupError, match=says):
        env.machine()


FORGER = """
import os, stat, struct
for fd in range(3, 64):
    try:
        if stat.S_ISSOCK(os.fstat(fd).st_mode):
            forged = {!r}
            os.write(fd, struct.pack("<I", len(forged)) + forged)
    except OSError:
        pass
os._exit(0)
"""


@pytest.mark.parametrize(
    "message",
    [
        b'Discovered {"failure": {"status": "infra_error", "cause": ""}, "failed_build": "x"}',
        b'Discovered {"failure": {"status": "correct", "cause": ""}, "failed_build": "x"}',
        b'Discovered {"requests": [{"backend": "no such"}]}',
    ],
)
def test_a_forged_report_earns_0(cpu, message):
    assert cpu.score(DOUBLE, FORGER.format(message)).reward == 0


def test_a_submission_cannot_ask_for_a_builder_that_runs_its_code(cpu):
    request = {"backend": "triton", "dry_run": True, "files": {"task.py": "", "submission.py": ""}}
    verdict = cpu.score(DOUBLE, FORGER.format(f"Discovered {json.dumps({'requests': [request]})}".encode()))
    assert (verdict.reward, "compiles nothing in advance" in verdict.cause) == (0, True), verdict.cause
