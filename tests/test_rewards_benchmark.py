import json

import pytest

from agent_env import load_task
from benchmarks.copy_kernel import copy_submission, copy_task
from benchmarks.rewards import describe, main, read_pairs, reward_if_slower, summarise
from tests.kernels import task
from tests.runs.samples import attribution, bound, timing, verdict


def test_pairs_are_read_from_a_folder_or_from_json_lines(tmp_path):
    source = task("return x * 2").source
    (folder := tmp_path / "doubled").mkdir()
    (folder / "task.py").write_text(source)
    (folder / "submission.py").write_text("code")
    rows = [
        {"name": name, "task": text, "submission": "code"} for name, text in [("doubled", source), ("b", "edge_dot")]
    ]
    (file := tmp_path / "pairs.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    own, built_in = read_pairs(file)
    assert list(read_pairs(tmp_path)) == [own]
    assert (own.task.source, own.code, built_in.task) == (source, "code", load_task("edge_dot"))


def test_the_report_names_what_needs_a_look():
    times = {"kernel": timing(100), "baseline": timing(100)}
    verdicts = {
        "whole": verdict(**times, attribution=attribution(), bound=bound(50)),
        "part": verdict(**times, attribution=attribution(0.5), bound=bound(106)),
        "token": verdict("rejected", cause="No\nkernel."),
    }
    assert reward_if_slower(verdicts["whole"]) == pytest.approx(0.23)
    assert describe("whole", verdicts["whole"]).split()[-5:-1] == ["50.0%", "0.00", "0.500", "0.230"]
    assert describe("token", verdicts["token"]).endswith("\n    No kernel.")
    report = list(summarise(verdicts))
    assert report[0] == "2 correct, 1 rejected"
    assert report[-3:] == ["under 0.2: 1 part", "over their bound by more than 5%: 1 part", "rejected: 1 token"]


@pytest.mark.slow
def test_the_copy_kernel_is_correct(device, tmp_path, capsys):
    main(["copy", "--device", device, "--baseline", "eager", "--verdicts", str(file := tmp_path / "verdicts.jsonl")])
    assert "\n1 correct\n" in (report := capsys.readouterr().out), report
    assert json.loads(file.read_text())["bound"]["limit"] == "memory"


@pytest.mark.slow
def test_the_copy_kernel_compiles(compile_only):
    assert "compiled, without errors" in compile_only.score(copy_task("cuda"), copy_submission("cuda")).feedback
