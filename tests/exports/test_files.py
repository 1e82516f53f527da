import hashlib
import json
import resource
import subprocess
import sys

import pytest

from agent_env import InputError
from agent_env.exports.manifest import ExportManifest
from agent_env.exports.options import Options
from agent_env.exports.rows import ROWS, SubmissionCell, TurnCell
from agent_env.exports.selection import REASONS
from agent_env.exports.writing import export_run
from tests.exports.samples import conversation, scored, write_run
from tests.kernels import ROOT


@pytest.fixture
def run(tmp_path):
    return write_run(tmp_path / "run", [conversation("a", "incorrect", 2.0), conversation("b", "not_run")])


def command(*arguments, **options):
    words = [sys.executable, "-B", "-m", "agent_env", "export", *arguments]
    return subprocess.run(words, capture_output=True, text=True, **options)


def test_the_manifest_lies_beside_the_file(run, tmp_path):
    returned = export_run(run, out := tmp_path / "new" / "out.parquet", "kto")
    manifest = ExportManifest.model_validate_json((out.parent / "out.parquet.manifest.json").read_text())
    assert manifest == returned and manifest.sha256 == hashlib.sha256(out.read_bytes()).hexdigest()
    assert manifest.dropped["unmeasured"].examples == ("run/b, submission 0",) and manifest.labels == {
        "true": 1,
        "false": 1,
    }
    assert len(list(out.parent.iterdir())) == 2


def test_a_link_stays_a_link(run, tmp_path):
    (link := tmp_path / "latest.jsonl").symlink_to(tmp_path / "disk" / "real.jsonl")
    export_run(run, link)
    assert link.is_symlink() and len(link.read_text().splitlines()) == 3


def test_a_full_disk_is_named_and_leaves_the_old_file(run, tmp_path):
    (out := tmp_path / "out.jsonl").write_text("old")
    done = command(run, "--out", out, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)))
    assert done.returncode == 2 and done.stderr.startswith(f"agent-env: can't write {out}")
    assert out.read_text() == "old" and {each.name for each in tmp_path.iterdir()} == {"run", "out.jsonl"}


def test_runs_are_paired_and_told_apart(tmp_path):
    runs = [write_run(tmp_path / f"step{n}" / "run", [conversation("a", n, codes=[f"{n}"])]) for n in (1, 2)]
    export_run(runs, out := tmp_path / "out.jsonl", "dpo")
    row = json.loads(out.read_text())
    assert (row["chosen_info"]["run"], row["rejected_info"]["run"]) == ("step2/run", "step1/run")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"reward": lambda verdict: verdict.speedup + 1}, "formula failed.*TypeError"),
        ({"reward": lambda _: float("nan")}, "finite"),
        ({"reward": "generous"}, "no reward is named"),
        ({"format": "ppo"}, "format can't be 'ppo'"),
        ({"statuses": ["right"]}, "statuses can't be 'right'"),
        ({"max_per_task": 0}, "max_per_task can't be 0"),
        ({"min_speedup": float("nan")}, "min_speedup can't be nan"),
        ({"format": "sft", "per": "episode"}, "per is an option of the format reward"),
        ({"speed": 1}, "no option speed"),
    ],
)
def test_a_failed_export_leaves_the_old_one(run, tmp_path, options, says):
    export_run(run, out := tmp_path / "out" / "out.jsonl")
    before = {file: file.read_bytes() for file in out.parent.iterdir()}
    with pytest.raises(InputError, match=says):
        export_run(run, out, **options)
    assert {file: file.read_bytes() for file in out.parent.iterdir()} == before


@pytest.mark.parametrize(
    ("out", "says"),
    [("out.csv", "must end in .jsonl or .parquet"), ("folder.jsonl", "not a file"), ("run/run.json/a.jsonl", "write")],
)
def test_a_bad_destination_is_named(run, tmp_path, out, says):
    (tmp_path / "folder.jsonl").mkdir()
    with pytest.raises(InputError, match=says):
        export_run(run, tmp_path / out)


def test_the_command_says_what_it_left_out_and_warns_of_mixed_hardware(run, tmp_path):
    other = write_run(tmp_path / "other", [conversation("c", scored(2.0, gpu="NVIDIA A100"))])
    done = command(run, other, "--format", "kto", "--out", tmp_path / "out.jsonl")
    assert done.returncode == 0 and "Labels: 2 true, 1 false" in done.stdout and "1  unmeasured" in done.stdout
    assert "NVIDIA H100 against eager; NVIDIA A100 against eager" in done.stderr


def test_the_command_prints_the_manifest_and_warns_of_no_rows(run, tmp_path):
    done = command(run, "--task", "none", "--no-drafts", "--out", tmp_path / "out.parquet", "--json")
    manifest = json.loads(done.stdout)
    assert (manifest["rows"], manifest["options"]["drafts"]) == (0, False) and "has no rows" in done.stderr


def test_a_folder_that_is_no_run_is_named(tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        export_run(tmp_path, tmp_path / "out.jsonl")


def test_the_command_line_imports_no_heavy_library():
    script = "import sys, agent_env.cli; sys.exit(any(name in sys.modules for name in ('pyarrow', 'datasets')))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_manual_names_every_column_option_and_reason():
    text = (ROOT / "docs/exports.md").read_text()
    records = (*ROWS.values(), TurnCell, SubmissionCell, ExportManifest, Options)
    names = {*REASONS, *(name for record in records for name in record.model_fields)}
    assert sorted(name for name in names if f"`{name}`" not in text) == []
