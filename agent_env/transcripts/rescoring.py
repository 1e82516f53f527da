"""`rescore`, and its dry run."""

import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path

from agent_env.env import KernelEnv, TaskName, settings_of
from agent_env.errors import InputError
from agent_env.progress import show_progress
from agent_env.records import Task
from agent_env.runs.folder import RunWriter
from agent_env.tasks.catalog import list_tasks, load_task
from agent_env.transcripts.episodes import PreparedEpisode, finding_of, prepare
from agent_env.transcripts.formats.conversation import TOOL_PREFIX
from agent_env.transcripts.matching.matcher import Matcher
from agent_env.transcripts.matching.task_map import read_map
from agent_env.transcripts.records import Finding
from agent_env.transcripts.resuming import make_room
from agent_env.transcripts.scoring import RunScorer
from agent_env.transcripts.source import TranscriptSource
from agent_env.transcripts.summary import RescoreSummary, summarise

PathName = str | os.PathLike[str]
Paths = PathName | Iterable[PathName]
Tasks = PathName | Iterable[Task | PathName]
TaskMap = PathName | Mapping[str, str]
Names = str | Iterable[str]


def rescore(
    env: KernelEnv,
    paths: Paths,
    *,
    out: PathName,
    task: TaskName | None = None,
    tasks: Tasks = (),
    task_map: TaskMap | None = None,
    submit_tools: Names = (),
    progress: bool = False,
) -> RescoreSummary:
    """Score the transcripts in files and folders into the run folder `out`. The same call resumes it.

    Args:
        task: The task of every transcript.
        tasks: Tasks to match with beside the built-in ones: folders, tables, files or `Task` records.
        task_map: From the names of transcripts to the ids of their tasks, or a file that holds that.
        submit_tools: What the transcripts call the tool that submits, beside `submit_kernel`.
        progress: Show it on standard error.
    """
    with closing(Rescoring(paths, task, tasks, task_map, submit_tools, out).scored(env, progress)) as findings:
        return summarise(findings)


def preview_rescore(
    paths: Paths,
    *,
    task: TaskName | None = None,
    tasks: Tasks = (),
    task_map: TaskMap | None = None,
    submit_tools: Names = (),
) -> Iterator[Finding]:
    """What `rescore` would make of each transcript. Runs nothing and writes nothing."""
    return Rescoring(paths, task, tasks, task_map, submit_tools).previewed()


class Rescoring:
    """Wrong options are refused here, before anything is written."""

    def __init__(
        self,
        paths: Paths,
        task: TaskName | None,
        tasks: Tasks,
        task_map: TaskMap | None,
        submit_tools: Names,
        out: PathName | None = None,
    ) -> None:
        sources = [tasks] if isinstance(tasks, str | os.PathLike | Task) else list(tasks)
        inputs = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        not_transcripts = [
            Path(each) for each in (task, *sources, task_map, out) if isinstance(each, str | os.PathLike)
        ]
        self._transcripts, self._out = TranscriptSource(inputs, not_transcripts, Path(out) if out else None), out
        if out is not None and Path(os.path.abspath(out)) in self._transcripts.paths:
            raise InputError(f"{out} is an input too. Name a new folder for the run.")
        mapping = read_map(Path(task_map)) if isinstance(task_map, str | os.PathLike) else task_map or {}
        # A map may spell a file's path as the command line does.
        mapping = {self._transcripts.source_of(name) or name: task_id for name, task_id in mapping.items()} | dict(
            mapping
        )
        only = task if task is None or isinstance(task, str) else load_task(task)
        self._matcher = Matcher([each for source in sources for each in _tasks_in(source)], only, mapping)
        names = [submit_tools] if isinstance(submit_tools, str) else submit_tools
        self._submit_tools = sorted({TOOL_PREFIX.sub("", name) for name in names})
        self._transcripts.require_a_transcript()
        # The options and not what their files hold, so that a map can be added to and the run resumed.
        self._config = {
            "inputs": [str(path) for path in self._transcripts.paths],
            "task": only.id if isinstance(only, Task) else only,
            "tasks": sorted({"records" if isinstance(each, Task) else os.path.abspath(each) for each in sources}),
            "task_map": os.path.abspath(task_map) if isinstance(task_map, str | os.PathLike) else bool(task_map),
            "submit_tools": self._submit_tools or None,
        }

    def previewed(self) -> Generator[Finding, None, None]:
        return (finding_of(prepared) for prepared in self._prepared())

    def scored(self, env: KernelEnv, progress: bool) -> Generator[Finding, None, None]:
        assert self._out is not None
        settings = settings_of(env)
        config = settings.for_a_run() | self._config
        with (
            RunWriter(self._out, "rescore", config, settings.formula, settings.judge_rules) as run,
            closing(RunScorer(env, run).score(self._prepared())) as done,
        ):
            counted = make_room(run, self._transcripts) if len(run) else None
            findings = map(finding_of, done)
            yield from _with_progress(findings, counted or sum(1 for _ in self._transcripts)) if progress else findings

    def _prepared(self) -> Iterator[PreparedEpisode]:
        return (prepare(entry, self._matcher, self._submit_tools) for entry in self._transcripts)


def _with_progress(findings: Iterable[Finding], total: int) -> Iterator[Finding]:
    line = "Rescored {done:,} of {total:,} transcripts."
    with show_progress(total, line) as update:
        update(0, "Rescoring")
        for done, finding in enumerate(findings, 1):
            update(done, "Rescoring")
            yield finding


def _tasks_in(source: Task | PathName) -> list[Task]:
    return [source] if isinstance(source, Task) else list_tasks(source, sizes="all")
