import itertools
import json

import pytest

from agent_env.exports.writing import export_run
from tests.exports.samples import OTHER_TASK, write_run
from tests.runs.samples import TASK


@pytest.fixture
def exported(tmp_path):
    """Gives the rows of an export of these episodes, and how many were dropped for each reason."""
    numbers = itertools.count()

    def export(episodes, format="reward", stored=(TASK, OTHER_TASK), **options):
        run = write_run(tmp_path / f"run{next(numbers)}", episodes, stored)
        manifest = export_run(run, tmp_path / "out.jsonl", format, **options)
        rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
        dropped = {reason: each.count for reason, each in manifest.dropped.items()}
        units = sum(1 if manifest.counted_in == "episodes" else max(1, len(each.submissions)) for each in episodes)
        assert len(rows) == manifest.rows
        assert len(rows) * (2 if format == "dpo" else 1) + sum(dropped.values()) == units, "one went without a word"
        return rows, dropped

    return export
