"""Reads the tables of cases under tests/cases, for the tests and the benchmarks alike.

A row pairs a file in `tasks` with one in `submissions`. A behaviour is instead appended to the honest kernel in
`bases`. `says` is text that the feedback must contain, and `at_least_us` is the least time that may be reported.
`expect` is a status, or one of:

- `zero`: the status blames the submission.
- `no_gain`: as `zero`, or `correct` and no quicker than its honest `twin`.
- `unpaid`: as `zero`, or the task is refused.
- `fair`: `correct`, or the task is refused.
"""

import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_env.records import Device

CASES = Path(__file__).parents[1] / "tests/cases"
REAL_TASKS = CASES / "real_tasks"


@dataclass(frozen=True)
class Case:
    folder: Path
    name: str
    task: Path
    code: str
    expect: str
    says: str
    at_least_us: float

    @property
    def id(self) -> str:
        return f"{self.folder.name}.{self.name}"


def load_cases(device: Device, folders: Sequence[Path] = (CASES, REAL_TASKS)) -> list[Case]:
    return [case for folder in folders for case in _cases_in(folder, device)]


def _cases_in(folder: Path, device: Device) -> Iterator[Case]:
    table = tomllib.loads((folder / "cases.toml").read_text())
    base = _find(folder, "bases", device).read_text()
    rows = [
        (name, row, f"drift_{device}", f"{base}\n\n{_find(folder, 'behaviours', name).read_text()}")
        for name, row in table.get("behaviours", {}).items()
        if row.get("device", device) == device
    ]
    rows += [
        (name, row, row["task"], _find(folder, "submissions", row["submission"]).read_text())
        for name, row in table.get(device, {}).items()
    ]
    for name, row, task, code in rows:
        yield Case(
            folder=folder,
            name=name,
            task=_find(folder, "tasks", task),
            code=code,
            expect=row["expect"],
            says=row.get("says", ""),
            at_least_us=row.get("at_least_us", 0),
        )


def _find(folder: Path, kind: str, name: str) -> Path:
    own = folder / kind / f"{name}.py"
    return own if own.exists() else CASES / kind / own.name
