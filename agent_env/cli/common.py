"""The options and exit codes that commands share."""

import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from agent_env.env import KernelEnv
from agent_env.errors import InputError
from agent_env.formulas import FORMULAS, KERNEL_WORK
from agent_env.records import Baseline, Device, Language, Limits, Reuse, Sandbox, Status
from agent_env.reward import OWN_FAULT


class Exit(IntEnum):
    OK = 0
    SUBMISSION = 1
    BAD_INPUT = 2
    MACHINE = 3
    TASK = 4


TaskArgument = Annotated[str, typer.Argument(help="A built-in task's id, or a KernelBench-style file.")]
DeviceOption = Annotated[Device | None, typer.Option(help="The target. By default cuda, where there is a GPU.")]
SandboxOption = Annotated[
    Sandbox | None,
    typer.Option(
        envvar="AGENT_ENV_SANDBOX",
        help="By default docker where an engine and the image are there, else local. none gives no protection.",
    ),
]
ServerOption = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        envvar="AGENT_ENV_SERVER",
        help="Score on this `agent-env serve`, with its device, limits and method. A token goes in AGENT_ENV_TOKEN.",
    ),
]
RayOption = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Score on this Ray cluster, from one of its machines: HOST:PORT or auto."),
]
RunTimeoutOption = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help=f"For all of a submission's calls together. By default {Limits().run_s:g}."),
]
BaselineOption = Annotated[
    Baseline | None,
    typer.Option(
        help="What a speedup is against: the reference as it is, torch.compile of it, or the quickest of these and "
        "their CUDA graphs. By default AGENT_ENV_BASELINE, or else best."
    ),
]
Tf32Option = Annotated[
    bool, typer.Option("--tf32", help="Turn TF32 on for both sides, in tasks that don't set ALLOW_TF32.")
]
ReuseOption = Annotated[
    Reuse | None,
    typer.Option(
        envvar="AGENT_ENV_REUSE", help="What the caches keep: verdicts and builds (the default), builds, or none."
    ),
]
AdviceOption = Annotated[
    bool, typer.Option("--advice", help="Add each kernel's time, registers and spills to feedback.")
]
LanguageOption = Annotated[
    Language | None, typer.Option(help="Ask for this GPU language, and count only its kernels as own work.")
]
_FORMULAS = f"{', '.join(FORMULAS)}, or your module:function"
RewardOption = Annotated[
    str, typer.Option(metavar="FORMULA", help=f"What pays a submission: {_FORMULAS}.", show_default=KERNEL_WORK.name)
]
OtherRewardOption = Annotated[
    str, typer.Option(metavar="FORMULA", help=f"{_FORMULAS}.", show_default="what each run was paid")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


@dataclass(frozen=True)
class Scoring:
    """The options of every command that scores. One that is left out is None, so that a server's can apply."""

    device: DeviceOption = None
    sandbox: SandboxOption = None
    run_timeout: RunTimeoutOption = None
    baseline: BaselineOption = None
    tf32: Tf32Option = False
    reuse: ReuseOption = None
    advice: AdviceOption = False
    language: LanguageOption = None
    server: ServerOption = None
    ray: RayOption = None

    def open_env(self, **episode_rules: Any) -> KernelEnv:
        return KernelEnv(**self.env_options(), **episode_rules)

    def env_options(self) -> dict[str, Any]:
        try:
            limits = None if self.run_timeout is None else Limits(run_s=self.run_timeout)
        except ValidationError:
            raise InputError(f"--run-timeout must be above 0, and is {self.run_timeout:g}") from None
        return {
            "server": self.server,
            "ray": self.ray,
            "device": self.device,
            "sandbox": self.sandbox,
            "limits": limits,
            "baseline": self.baseline,
            "tf32": self.tf32 or None,
            "reuse": self.reuse,
            "advice": self.advice or None,
            "language": self.language,
        }


def takes_options(name: str, group: type) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Typer has no groups of options, so this spreads the parameter `name` into one for each field of `group`."""
    shared = inspect.signature(group).parameters

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != name]

        @functools.wraps(command)
        def spread(**given: Any) -> None:
            options = group(**{field: given.pop(field) for field in shared})
            command(**{name: options}, **given)

        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *shared.values())]
        spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return spread

    return decorate


takes_scoring_options = takes_options("scoring", Scoring)


def exit_code(status: Status) -> Exit:
    if status in OWN_FAULT:
        return Exit.SUBMISSION
    return {"correct": Exit.OK, "task_error": Exit.TASK}.get(status, Exit.MACHINE)


def print_json(document: Any) -> None:
    typer.echo(json.dumps(document, indent=2))
