"""What `write_config` gives verl's workers. `make test-verl` has verl itself read it."""

import importlib
import json

from agent_env.env import settings_of
from tests.release_0_1_0.surface import stand_in_for_verl
from tests.trainers.scripts import TASK, ScriptedScorer


def test_the_workers_keep_to_the_baseline_and_the_formula_that_it_was_written_with(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_ENV_BASELINE", "compile")
    with stand_in_for_verl(), ScriptedScorer().installed():
        verl = importlib.import_module("agent_env.trainers.verl")
        verl.write_config(tmp_path, [TASK], device="cpu", reward="kevin")
        monkeypatch.delenv("AGENT_ENV_BASELINE")
        settings = settings_of(
            verl.KernelTool(json.loads((tmp_path / "tools.yaml").read_text())["tools"][0]["config"])._env
        )
    assert (settings.scoring.baseline, settings.formula.name) == ("compile", "kevin")
