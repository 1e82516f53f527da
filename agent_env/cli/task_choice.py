"""The options that choose tasks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_env.cli.common import takes_options
from agent_env.records import Device, Sizes, Task
from agent_env.tasks.selection import Filters, select_tasks, usual_sizes

PANEL = "Tasks"


def _repeated(text: str, metavar: str = "NAME") -> Any:
    return typer.Option(help=f"{text} Can be repeated.", metavar=metavar, rich_help_panel=PANEL)


@dataclass(frozen=True)
class TaskChoice:
    task: Annotated[list[str] | None, _repeated("Only this task.", "ID")] = None
    domain: Annotated[list[str] | None, _repeated("Only this domain.")] = None
    split: Annotated[list[str] | None, _repeated("Only train or test.")] = None
    difficulty: Annotated[list[str] | None, _repeated("Only easy, medium or hard.")] = None
    label: Annotated[list[str] | None, _repeated("Only tasks with this label.")] = None
    without_label: Annotated[list[str] | None, _repeated("No task with this label.")] = None
    sizes: Annotated[
        Sizes | None,
        typer.Option(help="Each task as it is written, at its small size, or at every size.", rich_help_panel=PANEL),
    ] = None

    def tasks(self, folder: Path | None, device: Device | None = None) -> list[Task]:
        """Tasks that are named are taken at their word."""
        usual: Sizes = "default" if self.task else usual_sizes(device)
        wanted = (self.domain, self.split, self.difficulty, self.label, self.without_label)
        filters = Filters(*(values or () for values in wanted))
        return select_tasks(folder, self.task or (), self.sizes or usual, filters)


takes_task_options = takes_options("choice", TaskChoice)
