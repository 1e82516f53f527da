"""The options that choose tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from agent_env.backward import with_backward
from agent_env.cli.common import takes_options
from agent_env.curriculum import Solved, filter_tasks
from agent_env.errors import InputError
from agent_env.records import Device, Sizes, Task
from agent_env.tasks.cards import TaskFamily
from agent_env.tasks.catalog import task_families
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
    backward: Annotated[
        bool, typer.Option("--backward", help="Each task with its backward pass.", rich_help_panel=PANEL)
    ] = False
    from_run: Annotated[list[Path] | None, _repeated("Only tasks that were measured in this run.", "DIR")] = None
    solved: Annotated[list[str] | None, _repeated("Only tasks solved there never, sometimes or always.", "WHEN")] = None
    below_bound_share: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="Only tasks on which no kernel there reached this share of the bound's speed.",
            rich_help_panel=PANEL,
        ),
    ] = None

    def tasks(self, folder: Path | None, device: Device | None = None) -> list[Task]:
        return self.among(task_families(folder), device, built_in=folder is None)

    def among(self, known: Sequence[TaskFamily], device: Device | None = None, *, built_in: bool) -> list[Task]:
        """Tasks that are named are taken at their word."""
        if not self.from_run and (self.solved or self.below_bound_share is not None):
            raise InputError("--solved and --below-bound-share need a run: name its folder with --from-run")
        usual: Sizes = "default" if self.task else usual_sizes(device)
        wanted = (self.domain, self.split, self.difficulty, self.label, self.without_label)
        filters = Filters(*(values or () for values in wanted))
        tasks = select_tasks(known, self.task or (), self.sizes or usual, filters, built_in=built_in)
        if self.backward:
            tasks = list(dict.fromkeys(map(with_backward, tasks)))
        if self.from_run:
            solved = cast(list[Solved], self.solved or [])
            tasks = filter_tasks(tasks, self.from_run, solved=solved, below_bound_share=self.below_bound_share)
            if not tasks:
                raise InputError("no task has such results in those runs")
        return tasks


takes_task_options = takes_options("choice", TaskChoice)
