"""Has Nsight Compute or compute-sanitizer start a Python that calls the submission."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from agent_env.records import MAX_KERNELS
from agent_env.sandbox.backends import standalone
from agent_env.sandbox.contract.builds import CUDA_FILE, MODULE_NAME, library_name
from agent_env.sandbox.contract.channel import Channel
from agent_env.sandbox.contract.modules import SUBMISSION_MODULE
from agent_env.sandbox.contract.scripts import ObserverWaits, Script, ScriptReport
from agent_env.sandbox.runner.nvidia_reports import (
    METRICS,
    first_error,
    has_a_whole_fault,
    parse_bad_access,
    parse_counters,
    why_not_clean,
)

STANDALONE = Path(standalone.__file__).read_text()
MAX_LAUNCHES = 16
# Triton starts ldconfig, ptxas and a C compiler, which the tools would otherwise follow.
ONLY_THE_PROGRAM = ("--target-processes", "application-only")
NCU_OPTIONS = (
    # By default it locks the GPU's clocks, and if it were killed they would stay so for every later timing.
    *("--clock-control", "none"),
    *("--profile-from-start", "off", "--launch-count", str(MAX_LAUNCHES), "--metrics", ",".join(METRICS.values())),
    *("--csv", "--page", "raw", "--print-units", "base", "--print-kernel-base", "function"),
)
SANITIZER_OPTIONS = (
    # A warning may come before the first error, and counts towards the limit.
    *("--tool", "memcheck", "--print-limit", "4", "--report-api-errors", "no", "--show-backtrace", "device"),
    *("--padding", "256"),
    # It would give up on a program that waits long for the device.
    *("--launch-timeout", "0"),
)


def read_counters(script: Script, supervisor: Channel) -> ScriptReport:
    log, _ = _run_under(script, supervisor, NCU_OPTIONS, {})
    counters = parse_counters(log)[:MAX_KERNELS]
    return ScriptReport(counters=counters, observer_error="" if counters else first_error(log))


def find_bad_access(script: Script, supervisor: Channel) -> ScriptReport:
    # Torch would otherwise cut its tensors from large blocks, inside which an overrun is no error.
    log, exit_code = _run_under(script, supervisor, SANITIZER_OPTIONS, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
    files = [Path(name).name for request in script.requests.values() for name in request.files]
    fault = parse_bad_access(log, (CUDA_FILE, f"{SUBMISSION_MODULE}.py", *files))
    return ScriptReport(fault=fault, observer_error="" if fault else why_not_clean(log, exit_code))


def _run_under(
    script: Script, supervisor: Channel, options: tuple[str, ...], variables: dict[str, str]
) -> tuple[str, int]:
    """What the program printed followed by the tool's log, and the exit code."""
    program, home, libraries = script.program, Path.cwd(), {}
    for key, request in script.requests.items():
        (path := home / library_name(key)).write_bytes(program.builds[key].library)
        libraries[str(path)] = [request.cpp, request.cuda, [Path(name).name for name in request.compiled_files]]
    plan = {"libraries": libraries, "built_name": MODULE_NAME, "support_library": str(program.support_library)}
    settings = {
        "tf32": program.tf32,
        "device": program.device,
        "caches": [name for name, packed in program.caches.items() if packed],
    }
    (home / standalone.PLAN_FILE).write_text(json.dumps(plan | settings))
    (home / f"{SUBMISSION_MODULE}.py").write_text(program.code, encoding="utf-8")
    (main := home / "standalone.py").write_text(STANDALONE)
    log = home / "observer.log"
    command = [script.executable, *ONLY_THE_PROGRAM, *options, "--log-file", str(log), sys.executable, str(main)]
    # The sandbox has no network, not even to itself.
    over_sockets = {f"NV_COMPUTE_{tool}_LOCAL_CONNECTION_OVERRIDE": "uds" for tool in ("PROFILER", "SANITIZER")}
    environment = {**os.environ, **over_sockets, "TORCHDYNAMO_DISABLE": "1", **variables}
    with (printed := home / "observer.out").open("wb") as output:
        tool = subprocess.Popen(command, env=environment, stdout=output, stderr=subprocess.STDOUT)
    waiting = home / standalone.WAITING_FILE
    while tool.poll() is None and not waiting.exists():
        time.sleep(standalone.LOOK_EVERY_S)
    if waiting.exists():
        supervisor.send(ObserverWaits())
        supervisor.receive(ObserverWaits)
        waiting.unlink()
    # Where every thread faults, the sanitizer counts errors for long after it has printed the first.
    while tool.poll() is None and not (log.exists() and has_a_whole_fault(log.read_text(errors="replace"))):
        time.sleep(standalone.LOOK_EVERY_S)
    tool.kill()
    exit_code = tool.wait()
    return "\n".join(path.read_text(errors="replace") for path in (printed, log) if path.exists()), exit_code
