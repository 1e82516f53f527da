"""A run is never resumed under other rules than it began with."""

import json
import shutil
from pathlib import Path

import pytest

from agent_env import InputError, KernelEnv, rescore
from agent_env.execution import verdict_cache
from agent_env.mcp.launch import serve_episode
from agent_env.runs.folder import RunWriter
from agent_env.version import JUDGE_RULES
from tests.exports.samples import conversation, write_run
from tests.rollouts.named_scorer import NamedScorer
from tests.runs.samples import TASK, verdict


@pytest.fixture
def resume(tmp_path):
    source = write_run(tmp_path / "in", [conversation("a", 2.0, codes=["correct"])])
    with NamedScorer().installed():
        yield lambda **options: rescore(KernelEnv(device="cpu", **options), source, out=tmp_path / "run")


def scaled_by(factor):
    return lambda verdict: factor * verdict.speedup


@pytest.mark.parametrize(
    ("first", "then", "says"),
    [
        ({}, {"reward": "kevin"}, "paid by the reward formula kernel_work, and would now be by kevin"),
        ({"baseline": "eager"}, {"baseline": "best"}, 'baseline was "eager" and is now "best"'),
        ({"reward": scaled_by(1)}, {"reward": scaled_by(2)}, "earned 2.0, and would now earn 4.0"),
    ],
)
def test_the_rule_that_changed_is_named(resume, first, then, says):
    resume(**first)
    with pytest.raises(InputError, match=says):
        resume(**then)
    assert resume(**first).statuses == {"correct": 1}


def test_naming_the_default_formula_is_no_change(resume):
    assert resume() == resume(reward="kernel_work")


def test_an_agent_adds_no_episode_to_a_run_of_another_formula(tmp_path):
    write_run(tmp_path, [conversation("a", 2.0)], kind="mcp")
    with NamedScorer().installed(), pytest.raises(InputError, match="would now be by kevin"):
        serve_episode(KernelEnv(device="cpu", reward="kevin"), TASK, tmp_path, None)


@pytest.mark.parametrize("kind", ["rollout", "rescore"])
def test_a_run_of_format_1_was_judged_by_other_rules_and_is_left_as_it_is(tmp_path, kind):
    stored = Path(__file__).with_name("format_1") / kind
    folder = shutil.copytree(stored, tmp_path / kind)
    with pytest.raises(InputError, match=f"version 1 of the judge's rules, and would now be by version {JUDGE_RULES}"):
        RunWriter(folder, kind, json.loads((folder / "run.json").read_text())["config"])
    assert all(file.read_bytes() == (folder / file.name).read_bytes() for file in stored.iterdir())


def test_the_cache_serves_no_verdict_of_other_rules(tmp_path, monkeypatch):
    def is_cached():
        return verdict_cache.VerdictCache(tmp_path, lambda: "one machine").get(TASK, "code", verdict).cached

    assert [is_cached(), is_cached()] == [False, True]
    monkeypatch.setattr(verdict_cache, "JUDGE_RULES", JUDGE_RULES + 1)
    assert not is_cached()
