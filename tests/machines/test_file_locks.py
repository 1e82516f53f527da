"""A file system with no locks. Lustre without `flock` answers ENOSYS to each, and here seccomp does."""

import errno
import fcntl
import json
import sys

import pyseccomp

from agent_env.runs.folder import RunWriter
from tests.test_cli import run
from tests.transcripts.samples import submitting, write_rows


def refuse_locks():
    rules, refusal = pyseccomp.SyscallFilter(pyseccomp.ALLOW), pyseccomp.ERRNO(errno.ENOSYS)
    rules.add_rule(refusal, "flock")
    for command in (fcntl.F_GETLK, fcntl.F_SETLK, fcntl.F_SETLKW):
        rules.add_rule(refusal, "fcntl", pyseccomp.Arg(1, pyseccomp.EQ, command))
    rules.load()


def test_a_run_is_refused_at_its_start_and_the_folder_stays_empty(tmp_path):
    write_rows(rows := tmp_path / "old.jsonl", submitting("class ModelNew(:", task_id="edge_dot@small"))
    done = run("rescore", rows, "--out", tmp_path / "run", "--device", "cpu", preexec_fn=refuse_locks)
    assert (done.returncode, "-o flock" in done.stderr, list(tmp_path.glob("run/*"))) == (3, True, [])


def test_a_run_that_was_copied_there_says_why_it_cannot_be_read(tmp_path):
    RunWriter(tmp_path, "rollout", {}).close()
    done = run("report", tmp_path, preexec_fn=refuse_locks)
    assert (done.returncode, "no file locks" in done.stderr) == (3, True)


def test_an_exports_own_database_needs_no_locks(tmp_path):
    script = "import pathlib, sys, agent_env.exports.row_store as store; store.RowStore(pathlib.Path(sys.argv[1]))"
    done = run(tmp_path / "a ?#%20", program=[sys.executable, "-c", script], preexec_fn=refuse_locks)
    assert (done.returncode, [file.name for file in tmp_path.iterdir()]) == (0, ["a ?#%20"]), done.stderr


def test_doctor_names_the_cache_and_the_working_folder(tmp_path):
    variables = {"AGENT_ENV_CACHE": str(tmp_path), "CXX": "no-such-compiler"}
    for preexec_fn, expected in ((None, []), (refuse_locks, ["cache", "runs"])):
        checks = json.loads(run("doctor", "--device", "cpu", "--json", preexec_fn=preexec_fn, **variables).stdout)
        assert [check["name"] for check in checks if "-o flock" in check["detail"]] == expected
