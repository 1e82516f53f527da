"""`export_run`: from run folders to a file and its manifest."""

import hashlib
import json
import logging
import os
import shutil
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from agent_env.errors import InputError
from agent_env.exports.imitation_rows import add_kto, add_sft
from agent_env.exports.json_lines import write_json_lines
from agent_env.exports.manifest import ExportedRun, ExportManifest
from agent_env.exports.options import Format, Options
from agent_env.exports.preference_rows import add_dpo
from agent_env.exports.reward_rows import add_episodes, add_submissions
from agent_env.exports.row_store import RowStore
from agent_env.exports.rows import ROWS
from agent_env.exports.selection import why_drop_episode
from agent_env.exports.sources import SourceEpisode
from agent_env.exports.warnings import warnings_for
from agent_env.formulas import DEFAULT, Formula, Reward, find_formula
from agent_env.quoting import printable
from agent_env.runs.folder import PathLike, RunReader, named_folders
from agent_env.version import VERSION

log = logging.getLogger("agent_env")

ADD_ROWS: dict[str, Callable[[Iterable[SourceEpisode], Options, RowStore], None]] = {
    "reward": add_submissions,
    "reward_episode": add_episodes,
    "sft": add_sft,
    "dpo": add_dpo,
    "kto": add_kto,
}
BY_EPISODE = ("reward_episode", "sft")


def export_run(
    runs: PathLike | Iterable[PathLike],
    out: PathLike,
    format: Format = "reward",
    *,
    reward: Reward = DEFAULT,
    **options: Any,
) -> ExportManifest:
    """Write a dataset from one run folder or several, and its manifest beside it. `out` ends in .jsonl or .parquet.

    `reward` is a formula to use in place of the rewards that the runs were given. `options` are in docs/exports.md.
    """
    formula, out = find_formula(reward), Path(out)
    chosen = Options.choose(format, reward=formula.name if formula else DEFAULT, **options)
    parquet = is_parquet(out)
    # Through a link, so that it stays one.
    places = [Path(os.path.realpath(file)) for file in (out, manifest_path(out))]
    with ExitStack() as held:
        opened = {name: held.enter_context(RunReader(folder)) for name, folder in named_folders(runs).items()}
        try:
            if taken := [place for place in places if place.exists() and not place.is_file()]:
                raise InputError(f"can't write {taken[0]}: it is there already, and is not a file")
            places[0].parent.mkdir(parents=True, exist_ok=True)
            # Beside the file: the last step is then a rename, and /tmp may be held in memory.
            scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix=".export-", dir=places[0].parent)))
            store = held.enter_context(closing(RowStore(scratch / "rows.sqlite")))
            manifest = _write(opened, formula, chosen, store, scratch / "rows", parquet, out.name)
            (scratch / "manifest").write_text(json.dumps(manifest.model_dump(), indent=2) + "\n", encoding="utf-8")
            (scratch / "rows").replace(places[0])
            shutil.move(scratch / "manifest", places[1])
        except OSError as error:
            raise InputError(f"can't write {out}: {error.strerror or error}") from error
        except sqlite3.OperationalError as error:
            raise InputError(f"can't write {out}: {error}") from error
    for warning in manifest.warnings:
        log.warning("Warning: %s", printable(warning))
    return manifest


def manifest_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.manifest.json")


def _write(
    runs: dict[str, RunReader],
    formula: Formula | None,
    options: Options,
    store: RowStore,
    file: Path,
    parquet: bool,
    name: str,
) -> ExportManifest:
    kind = "reward_episode" if options.per == "episode" else options.format
    read: Counter[str] = Counter()

    def sources() -> Iterator[SourceEpisode]:
        for run_name, run in runs.items():
            for episode in run.episodes():
                read[run_name] += 1
                source = SourceEpisode(run, run_name, episode, formula)
                if reason := why_drop_episode(source, options):
                    each = [] if kind in BY_EPISODE else [source.name(n) for n in range(len(episode.submissions))]
                    store.drop(reason, *each or [source.name()])
                elif not episode.submissions and kind != "reward_episode":
                    store.drop("no_submission", source.name())
                else:
                    yield source
            if damaged := sorted(run.damage.episodes):
                store.drop("damaged", *(f"{run_name}/{episode_id}" for episode_id in damaged))

    ADD_ROWS[kind](sources(), options, store)
    if options.max_per_task:
        store.cap(options.max_per_task)
    if parquet:
        from agent_env.exports.parquet import write_parquet

        write_parquet(store, ROWS[kind], file)
    else:
        write_json_lines(store, file)
    with file.open("rb") as stream:
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        os.fsync(stream.fileno())
    targets = tuple(store.targets())
    damage = [f"{run_name}: {words}" for run_name, run in runs.items() if (words := run.damage.in_words())]
    return ExportManifest(
        export_format=kind,
        file=name,
        sha256=sha256,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        version=VERSION,
        runs=tuple(
            ExportedRun(name=run_name, episodes=read[run_name], **run.manifest.model_dump(exclude={"format", "config"}))
            for run_name, run in runs.items()
        ),
        options=options,
        rows=len(store),
        tasks=store.tasks(),
        counted_in="episodes" if kind in BY_EPISODE else "submissions",
        dropped=store.dropped(),
        targets=targets,
        warnings=(*damage, *warnings_for(targets, store.kinds_of_reward())),
        labels=store.labels() if kind == "kto" else None,
        characters=store.lengths(),
        largest_row_bytes=store.largest_row_bytes,
    )


def is_parquet(file: Path) -> bool:
    if file.suffix.lower() not in (".jsonl", ".parquet"):
        raise InputError(f"{file} must end in .jsonl or .parquet")
    return file.suffix.lower() == ".parquet"
