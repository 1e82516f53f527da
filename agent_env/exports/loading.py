"""`load_export`."""

import glob
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agent_env.errors import InputError, SetupError
from agent_env.exports.rows import ROWS
from agent_env.exports.writing import is_parquet, manifest_path
from agent_env.runs.folder import PathLike
from agent_env.runs.records import EXPORT_VERSION


def load_export(file: PathLike) -> Any:
    """A `datasets.Dataset` whose types are the format's, whatever its rows hold, so that exports can be joined."""
    try:
        import datasets
    except ImportError as error:
        raise SetupError("load_export needs the package datasets: pip install datasets") from error
    from agent_env.exports.parquet import arrow_schema

    file = Path(file)
    first = _first_row(file)
    if first.get("export_format") not in ROWS or first.get("export_version") != EXPORT_VERSION:
        raise InputError(f"{file} is not an export of version {EXPORT_VERSION}, the latest that this agent-env reads")
    features = datasets.Features.from_arrow_schema(arrow_schema(ROWS[first["export_format"]]))
    if is_parquet(file):
        return datasets.Dataset.from_parquet(glob.escape(str(file.absolute())), features=features)
    # Not `from_json`, which rounds numbers, and under pyarrow 27 refuses a line of more than 1 MB.
    arguments = {"file": file.absolute(), "cache_key": (file.stat().st_mtime_ns, file.stat().st_size)}
    return datasets.Dataset.from_generator(_rows, features, gen_kwargs=arguments)


def _rows(file: Path, cache_key: object) -> Iterator[dict[str, Any]]:
    with file.open("rb") as stream:
        yield from map(json.loads, stream)


def _first_row(file: Path) -> dict[str, Any]:
    import pyarrow.parquet as pq

    rows: list[Any]
    try:
        with file.open("rb") as stream:
            if is_parquet(file):
                rows = next((batch.to_pylist() for batch in pq.ParquetFile(stream).iter_batches(1)), [])
            else:
                rows = [json.loads(line)] if (line := stream.readline()) else []
    except OSError as error:
        raise InputError(f"can't read {file}: {error.strerror or error}") from error
    except ValueError as error:
        raise InputError(f"{file} is damaged, or is not an export") from error
    if not rows:
        raise InputError(f"{file} has no rows. {manifest_path(file).name} says why.")
    return rows[0] if isinstance(rows[0], dict) else {}
