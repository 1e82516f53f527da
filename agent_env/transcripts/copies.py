"""Tells which episodes of an export or a run only repeat what is being rescored already."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from agent_env.runs.folder import RunReader

log = logging.getLogger("agent_env")


class Copies(ExitStack):
    def __init__(self, inputs: Callable[[], Iterable[Path]], resumed: Path | None) -> None:
        """`resumed` is the run that is being written, if it exists."""
        super().__init__()
        self._inputs, self._resumed, self._counts = inputs, resumed, Counter[Path]()

    def is_a_copy(self, inside: Path, source: Any, run: Any = None, episode_id: Any = None) -> bool:
        """Of an episode that the input `inside` holds, and that first came from `source` or `run`."""
        origins = [name for name in (source, run) if isinstance(name, str)]
        found = any(_ends_with(path, name) and path != str(inside) for name in origins for path in self._named(name))
        # Its log may be gone by now.
        if not found and self._resumed and isinstance(run, str) and _ends_with(self._resumed, run):
            found = self._run.episode(str(episode_id)) is not None
        self._counts[inside] += found
        return found

    def is_a_copied_row(self, inside: Path, row: Any) -> bool:
        if not isinstance(row, Mapping) or "export_format" not in row:
            return False
        origin = row["chosen_info"] if isinstance(row.get("chosen_info"), Mapping) else row
        return self.is_a_copy(inside, origin.get("source_path"), origin.get("run"), origin.get("episode_id"))

    def tell(self) -> None:
        for path, count in (+self._counts).items():
            log.warning(f"Left out {count:,} from {path}, which repeat transcripts that this run has from elsewhere.")

    def _named(self, name: str) -> list[str]:
        return self._by_name.get(Path(name).name, [])

    @cached_property
    def _by_name(self) -> Mapping[str, list[str]]:
        by_name = defaultdict(list)
        for path in self._inputs():
            by_name[path.name].append(str(path))
        return by_name

    @cached_property
    def _run(self) -> RunReader:
        assert self._resumed
        return self.enter_context(RunReader(self._resumed))


def _ends_with(path: str | Path, name: str) -> bool:
    return str(path).endswith(f"/{name.lstrip('/')}")
