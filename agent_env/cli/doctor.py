"""`agent-env doctor`."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Literal

import typer

from agent_env.cli import common
from agent_env.env import KernelEnv, settings_of
from agent_env.errors import AgentEnvError, SetupError
from agent_env.records import Device, Machine, Record
from agent_env.sandbox.builder.toolchain import find_compiler
from agent_env.sandbox.contract.control import control_task, unseen_control_code
from agent_env.sandbox.host import image
from agent_env.sandbox.host.gpus import visible_gpus
from agent_env.sandbox.host.local import cache_folder

MIN_FREE_CACHE_GB = 3
COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


class Check(Record):
    name: str
    result: Literal["ok", "note", "FAIL"]
    detail: str


@common.takes_scoring_options
def doctor(
    scoring: common.Scoring,
    as_json: common.JsonOption = False,
) -> None:
    """Check the GPU, compilers, sandbox and cache, say how to mend each, and score a known-good kernel."""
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
    yield (docker := _docker(required=sandbox == "docker"))
    sandbox = sandbox or ("docker" if docker.result == "ok" else "local")
    on_host = [] if sandbox == "docker" else [_cache(), *_missing_compiler()]
    yield from on_host
    if any(check.result == "FAIL" for check in (docker, *on_host)):
        return
    # A verdict from the cache would prove nothing.
    with replace(scoring, sandbox=sandbox, reuse="none").open_env() as env:
        try:
            machine = env.machine()
        except SetupError as error:
            yield Check(name="sandbox", result="FAIL", detail=str(error))
            return
        yield from _sandbox_and_compiler(machine)
        if device != "cpu":
            yield from _cuda(machine, required=device == "cuda")
        yield _known_good(env, "cuda" if machine.gpu or device == "cuda" else "cpu")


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


def _sandbox_and_compiler(machine: Machine) -> Iterator[Check]:
    if machine.sandbox == "none":
        yield Check(name="sandbox", result="note", detail="none: submissions run with all of your rights.")
    else:
        yield Check(name="sandbox", result="ok", detail=machine.sandbox)
    yield Check(name="C++ compiler", result="ok", detail=f"{machine.compiler}, for torch {machine.torch}")


def _docker(required: bool) -> Check:
    try:
        with closing(image.connect()) as client:
            return Check(name="Docker", result="ok", detail=image.require_image(client))
    except (SetupError, OSError) as error:
        return Check(name="Docker", result="FAIL" if required else "note", detail=str(error))


def _cache() -> Check:
    try:
        folder = cache_folder()
    except SetupError as error:
        return Check(name="cache", result="FAIL", detail=str(error))
    free_gb = shutil.disk_usage(folder).free >> 30
    if free_gb < MIN_FREE_CACHE_GB:
        advice = f"It needs about {MIN_FREE_CACHE_GB}: make room, or set AGENT_ENV_CACHE."
        return Check(name="cache", result="note", detail=f"{folder} has {free_gb} GB free. {advice}")
    return Check(name="cache", result="ok", detail=f"{folder}, {free_gb} GB free")


def _missing_compiler() -> Iterator[Check]:
    try:
        find_compiler()
    except SetupError as error:
        yield Check(name="C++ compiler", result="FAIL", detail=str(error))


def _cuda(machine: Machine, required: bool) -> Iterator[Check]:
    lacking: Literal["note", "FAIL"] = "FAIL" if required else "note"
    if machine.cuda:
        yield Check(name="nvcc", result="ok", detail=machine.cuda)
    else:
        yield Check(name="nvcc", result=lacking, detail="not found. Install the CUDA toolkit, or set CUDA_HOME.")
    if machine.gpu:
        yield Check(name="GPU", result="ok", detail=f"{len(visible_gpus())} x {machine.gpu.name}")
    elif visible_gpus():
        yield Check(name="GPU", result="FAIL", detail=f"torch {machine.torch} can't use it. Install a CUDA build.")
    else:
        advice = "If there is one, check nvidia-smi and CUDA_VISIBLE_DEVICES."
        yield Check(name="GPU", result=lacking, detail=f"none, so CUDA code is not run. {advice}")


def _known_good(env: KernelEnv, device: Device) -> Check:
    verdict = env.score(control_task(), unseen_control_code(device))
    result: Literal["ok", "FAIL"] = "ok" if verdict.status == "correct" else "FAIL"
    return Check(name=f"{device} kernel", result=result, detail=" ".join(verdict.feedback.split()))
