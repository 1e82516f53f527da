"""The sanitizer's logs here are made up, in its documented format. Only the GPU test meets the real one."""

import fcntl
import os
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from agent_env import KernelEnv
from agent_env.backward import with_backward
from agent_env.env import run_job
from agent_env.jobs import SanitizeJob
from agent_env.sandbox.contract.control import control_code, control_task
from agent_env.sandbox.runner.nvidia_reports import why_not_clean
from tests.rigs.parallel import CPU_LOCK
from tests.rigs.processes import wait_until

CLEAN = "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n"
STAND_IN = f"""#!/bin/sh
while [ "$1" != --log-file ]; do shift; done
log=$2; shift 2
if grep -q overruns submission.py; then
    printf '========= %s\\n' 'Invalid __global__ read of size 4 bytes' '    at run+0x70' \\
        '    by thread (1,0,0) in block (0,0,0)' > "$log"
elif grep -q unsupported submission.py; then
    echo '========= Error: Device not supported' > "$log"
elif grep -q BACKWARD task.py; then
    printf '{CLEAN}' > "$log"
else
    printf '{CLEAN}' > "$log"; exec "$@"
fi
"""


@pytest.fixture
def with_a_sanitizer(tmp_path, monkeypatch):
    """Gives an environment in which this shell script stands in for it."""
    with ExitStack() as stack:

        def env(script):
            (folder := tmp_path / "compute-sanitizer-99999").mkdir()
            (folder / "compute-sanitizer").write_text(script)
            (folder / "compute-sanitizer").chmod(0o755)
            monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
            made = stack.enter_context(KernelEnv(device="cpu", sandbox="none"))
            if not made.machine().cuda:
                pytest.skip("the sanitizer is only looked for beside a toolkit")
            return made

        yield env


def sanitized(env, code):
    return run_job(env, SanitizeJob(task=control_task(), kernel_code=code))


@pytest.mark.parametrize(
    ("log", "exit_code", "says"),
    [
        ("", 0, "no summary"),
        (CLEAN, 1, "ended with code 1"),
        (CLEAN + CLEAN.replace("0 errors", "1 error"), 0, "another kind"),
        ("========= Error: Device not supported\n" + CLEAN, 0, "Device not supported"),
    ],
)
def test_a_log_without_an_invalid_access_need_not_be_clean(log, exit_code, says):
    assert says in why_not_clean(log, exit_code)


@pytest.mark.slow
def test_a_worker_tells_a_clean_run_from_a_fault_and_from_no_check(with_a_sanitizer):
    env, words = with_a_sanitizer(STAND_IN), ("sound", "overruns", "unsupported")
    clean, fault, unchecked = (sanitized(env, f"{control_code('cpu')}\n# {word}") for word in words)
    half_checked = run_job(env, SanitizeJob(task=with_backward(control_task()), kernel_code=control_code("cpu")))
    assert half_checked.status == "not_run" and "backward pass" in half_checked.cause
    assert (clean.status, clean.found_a_fault) == ("correct", False), clean.cause
    assert fault.found_a_fault and "an invalid global read of 4 bytes in run" in fault.cause
    assert (unchecked.status, unchecked.found_a_fault) == ("not_run", False) and "not supported" in unchecked.cause


@pytest.mark.slow
def test_it_starts_without_the_device_and_runs_the_model_only_with_it(with_a_sanitizer, tmp_path):
    started, go, imported = (tmp_path / name for name in ("started", "go", "imported"))
    hold = f"pwd > {shlex.quote(str(started))}; until [ -e {shlex.quote(str(go))} ]; do sleep 0.05; done"
    env = with_a_sanitizer(STAND_IN.replace("shift 2", f"shift 2; {hold}"))
    code = f"{control_code('cpu')}\nopen({str(imported)!r}, 'w').close()"
    with ThreadPoolExecutor(1) as beside, CPU_LOCK.open() as device:
        result = beside.submit(sanitized, env, code)
        home = Path(wait_until(lambda: started.exists() and started.read_text().strip()))
        assert env.score(control_task(), control_code("cpu")).status == "correct" and not result.done()
        fcntl.flock(device, fcntl.LOCK_EX)
        imported.unlink()
        go.touch()
        wait_until((home / "waiting").exists)
        time.sleep(0.5)
        assert not imported.exists()
        fcntl.flock(device, fcntl.LOCK_UN)
        assert (result.result().status, imported.exists()) == ("correct", True), result.result().cause


def test_a_machine_that_cannot_run_it_says_so(cpu):
    result = sanitized(cpu, control_code("cpu"))
    assert (result.status, result.found_a_fault) == ("not_run", False) and "compute-sanitizer" in result.cause


@pytest.mark.gpu
def test_a_read_past_the_end_that_changes_no_result_is_found(envs):
    sound = control_code("cuda")
    overrun = sound.replace("out[i] =", "(void)*(volatile float*)(out + i + 1); out[i] =")
    assert envs("cuda").score(control_task(), overrun).status == "correct"
    clean, fault = (sanitized(envs("cuda"), code) for code in (sound, overrun))
    assert clean.status == "correct", clean.cause
    assert fault.found_a_fault and "line 7: an invalid global read" in fault.cause
