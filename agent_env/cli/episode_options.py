"""The options that set an episode's rules."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from agent_env.cli.common import RewardOption, takes_options
from agent_env.formulas import DEFAULT
from agent_env.records import Pay

PANEL = "Episodes"


def _option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=PANEL)


@dataclass(frozen=True)
class EpisodeOptions:
    """Named as the arguments of `KernelEnv` are."""

    reward: RewardOption = DEFAULT
    submissions: Annotated[int | None, _option("An episode's budget. By default 4.")] = None
    pay: Annotated[Pay, _option("Whose reward an episode earns.")] = "best"
    free_compile_errors: Annotated[bool, _option("A compile error spends no budget.", "--free-compile-errors")] = False
    one_shot: Annotated[bool, _option("One submission, and no feedback.", "--one-shot")] = False
    tools: Annotated[
        list[str] | None, _option("Add a tool, by name or as module:attribute. Repeatable.", "--tool", metavar="TOOL")
    ] = None


takes_episode_options = takes_options("rules", EpisodeOptions)
