"""`agent-env doctor`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import typer

from agent_env.cli import common, machine_checks
from agent_env.cli.machine_checks import Check
from agent_env.env import KernelEnv, settings_of
from agent_env.errors import AgentEnvError, SetupError
from agent_env.records import Device, Language, Machine
from agent_env.sandbox.contract.control import control_task, unseen_control_code
from agent_env.sandbox.contract.languages import LANGUAGES
from agent_env.sandbox.host.topology import read_topology
from agent_env.tools.units import format_time

COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


@common.takes_scoring_options
def doctor(
    scoring: common.Scoring,
    as_json: common.JsonOption = False,
) -> None:
    """Check the GPUs, cores, compilers, sandbox and cache, say how to mend each, and score a known-good kernel."""
    checks = []
    for check in _checks_elsewhere(scoring) if scoring.server or scoring.ray else _checks(scoring):
        checks.append(check)
        if not as_json:
            typer.echo(f"{typer.style(f'{check.result:4}', fg=COLOURS[check.result])}  {check.name:12}  {check.detail}")
    if as_json:
        common.print_json([check.model_dump() for check in checks])
    raise typer.Exit(common.Exit.MACHINE if any(check.result == "FAIL" for check in checks) else common.Exit.OK)


def _checks(scoring: common.Scoring) -> Iterator[Check]:
    device, sandbox = scoring.device, scoring.sandbox
    gpus, gpu_faults = machine_checks.check_gpus() if device != "cpu" else ([], [])
    yield (docker := machine_checks.check_docker(sandbox, gpus))
    sandbox = sandbox or ("docker" if docker.result == "ok" else "local")
    on_host = [] if sandbox == "docker" else [machine_checks.check_cache(), *machine_checks.missing_compiler()]
    on_host += [*machine_checks.missing_locks(), *gpu_faults, machine_checks.check_cores(read_topology(), gpus)]
    yield from on_host
    if any(check.result == "FAIL" for check in (docker, *on_host)):
        return
    if sandbox != "docker":
        yield from machine_checks.damaged_headers()
    # A verdict from the cache would prove nothing.
    with replace(scoring, sandbox=sandbox, reuse="none").open_env() as env:
        try:
            machine = env.machine()
        except SetupError as error:
            yield Check(name="sandbox", result="FAIL", detail=str(error))
            return
        yield from _sandbox_and_compiler(machine)
        if device != "cpu":
            yield from _cuda(machine, len(gpus), required=device == "cuda")
        yield _known_good(env, "cuda" if machine.gpu or device == "cuda" else "cpu")
        yield from _language(env, machine)
        if scoring.baseline:
            yield from _forms(env)


def _checks_elsewhere(scoring: common.Scoring) -> Iterator[Check]:
    """Nothing of this machine matters then."""
    name = "server" if scoring.server else "cluster"
    with scoring.open_env() as env:
        try:
            machine, options = env.machine(), settings_of(env).scoring
        except AgentEnvError as error:
            yield Check(name=name, result="FAIL", detail=str(error))
            return
        device = options.device or "cuda"
        terms = f"device {device}, baseline {options.baseline}, {options.limits.run_s:g} s to run"
        yield Check(name=name, result="ok", detail=terms + ", TF32 on" * options.tf32)
        yield from _sandbox_and_compiler(machine)
        if machine.gpu and device == "cuda":
            yield Check(name="GPU", result="ok", detail=machine.gpu.name)
        yield _known_good(env, device)
        yield from _language(env, machine)
        if scoring.baseline:
            yield from _forms(env)


def _sandbox_and_compiler(machine: Machine) -> Iterator[Check]:
    if machine.sandbox == "none":
        yield Check(name="sandbox", result="note", detail="none: submissions run with all of your rights.")
    else:
        yield Check(name="sandbox", result="ok", detail=machine.sandbox)
    if machine.layers:
        whole = "landlock" in machine.layers
        advice = (
            "" if whole else ". Landlock is missing: it needs Linux 5.19, with `landlock` in the boot option `lsm=`."
        )
        yield Check(name="layers", result="ok" if whole else "note", detail=", ".join(machine.layers) + advice)
    yield Check(name="C++ compiler", result="ok", detail=f"{machine.compiler}, for torch {machine.torch}")


def _cuda(machine: Machine, gpu_count: int, required: bool) -> Iterator[Check]:
    lacking: Literal["note", "FAIL"] = "FAIL" if required else "note"
    if machine.cuda:
        yield Check(name="nvcc", result="ok", detail=machine.cuda)
    else:
        yield Check(name="nvcc", result=lacking, detail="not found. Install the CUDA toolkit, or set CUDA_HOME.")
    if machine.languages:
        installed = ", ".join(f"{name} {version}" for name, version in machine.languages.items())
        yield Check(name="languages", result="ok", detail=installed)
    if machine.observers:
        yield Check(name="NVIDIA tools", result="ok", detail=", ".join(machine.observers))
    if machine.gpu:
        yield Check(name="GPU", result="ok", detail=f"{gpu_count} x {machine.gpu.name}, driver {machine.driver}")
    elif gpu_count:
        yield Check(name="GPU", result="FAIL", detail=f"torch {machine.torch} can't use it. Install a CUDA build.")
    else:
        advice = "If there is one, check nvidia-smi and CUDA_VISIBLE_DEVICES."
        yield Check(name="GPU", result=lacking, detail=f"none, so CUDA code is not run. {advice}")


def _language(env: KernelEnv, machine: Machine) -> Iterator[Check]:
    if not (language := settings_of(env).scoring.language) or language == "cuda":
        return
    if language in machine.languages:
        yield _known_good(env, language)
    else:
        mend = (
            f"Run `pip install {LANGUAGES[language].packages[0]}`, or `agent-env sandbox build --language {language}`."
        )
        yield Check(name=language, result="FAIL", detail=f"not installed where kernels are scored. {mend}")


def _forms(env: KernelEnv) -> Iterator[Check]:
    """Only when a baseline is named, since compiling takes many times as long as the other checks."""
    verdict = env.time_baseline(control_task())
    if verdict.status != "correct":
        yield Check(name="baseline", result="FAIL", detail=" ".join(verdict.feedback.split()))
    for form, result in verdict.forms.items():
        if isinstance(result, str):
            yield Check(name="baseline", result="FAIL", detail=f"{form}: {' '.join(result.split())}")
        else:
            yield Check(name="baseline", result="ok", detail=f"{form}: {format_time(result.call_us)} a call")


def _known_good(env: KernelEnv, kind: Device | Language) -> Check:
    verdict = env.score(control_task(), unseen_control_code(kind))
    result: Literal["ok", "FAIL"] = "ok" if verdict.status == "correct" else "FAIL"
    return Check(name=f"{kind} kernel", result=result, detail=" ".join(verdict.feedback.split()))
