"""How `written` was made. It is never made again, but a later release's fixtures can be made the same way.

Copy this folder into `tests` of the release, and there run `python -m tests.release_0_1_0.write_fixtures FOLDER`.
"""

import contextlib
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

from agent_env import KernelEnv, Limits, export_run, list_tasks, report_run
from tests.kernels import ROOT
from tests.release_0_1_0 import surface
from tests.rollouts.named_scorer import NamedScorer
from tests.serving.rig import InThread

out = Path(sys.argv[1]).absolute()
out.mkdir()


def write(name, document):
    (out / name).write_text(json.dumps(document, indent=1) + "\n")


write("python_api.json", surface.python_api())
write("commands.json", surface.commands())
server = InThread()
write("routes.json", surface.routes(server.get("/openapi.json").json()))
server.stop()
write("task_ids.json", {task.id: [task.domain, task.split] for task in list_tasks()})

(out / "tasks").mkdir()
for language, suffix in (("python", "py"), ("toml", "toml")):
    text = re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/tasks.md").read_text(), re.DOTALL)[1]
    (out / f"tasks/row_mean.{suffix}").write_text(text)
write("tasks.json", [task.model_dump() for task in list_tasks(out / "tasks", sizes="all")])

right = (ROOT / "examples/kernels/edge_dot_cpu.py").read_text()
codes = [right, right.replace("f < width;", "f < width - 1;"), right.replace("f < width;", "f < unknown;")]
with KernelEnv(device="cpu", sandbox="local", advice=True, reuse="builds") as env:
    write("verdicts.json", [env.score("edge_dot@small", code).model_dump(mode="json") for code in codes])

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    shutil.copytree(ROOT / "tests/runs/format_1", ".", dirs_exist_ok=True)
    write("report.json", report_run(["rollout", "rescore"]).model_dump(mode="json"))
    (out / "exports").mkdir()
    for name, options in {
        "reward.parquet": {"format": "reward"},
        "reward_episode.parquet": {"format": "reward", "per": "episode"},
        "sft.jsonl": {"format": "sft"},
        "dpo.jsonl": {"format": "dpo", "across_turns": True},
        "kto.parquet": {"format": "kto"},
    }.items():
        export_run(["rollout", "rescore"], out / "exports" / name, **options)

    with surface.stand_in_for_verl(), NamedScorer().installed():
        from agent_env.trainers.verl import write_config

        options = {"device": "cpu", "limits": Limits(run_s=7), "submissions": 2, "pay": "last"}
        write_config("verl", ["edge_dot@small"], reward="kevin", **options)
    config = Path("verl/kernels.yaml")
    config.write_text(config.read_text().replace(str(Path("verl").resolve()), "/data/kernels"))
    shutil.copytree("verl", out / "verl")
