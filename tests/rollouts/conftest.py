import ssl

import pytest

from agent_env import KernelEnv
from agent_env.rollouts import client
from agent_env.rollouts.launch import rollout
from agent_env.rollouts.options import Endpoint, Policy
from agent_env.runs.folder import RunReader
from agent_env.runs.rewards import stored_episode_reward
from tests.rigs.scripted_model import ScriptedModel, in_order
from tests.rollouts.named_scorer import NamedScorer
from tests.runs.samples import TASK

RULES = {"submissions", "pay", "free_compile_errors", "one_shot", "device", "tools"}


class Rig:
    """Rolls out through the real SDK, against a scripted model and a `NamedScorer`."""

    def __init__(self, model, scorer, out):
        self.model, self.scorer, self.out = model, scorer, out

    def run(self, *replies, script=None, tasks=TASK, **options):
        """Each option goes to whichever of the environment, the endpoint, the policy and the call takes it."""
        self.model.script = script or in_order(*replies)
        self.model.received.clear()
        options = {"base_url": self.model.url, "model": "scripted", "concurrency": 1, "device": "cpu"} | options

        def take(names):
            return {name: options.pop(name) for name in names if name in options}

        endpoint, policy = Endpoint(**take(Endpoint.model_fields)), Policy(**take(Policy.model_fields))
        with KernelEnv(**take(RULES)) as env:
            return rollout(env, tasks, endpoint=endpoint, policy=policy, out=self.out, **options)

    def play(self, *replies, **options):
        """The stored episode of a run of one."""
        self.run(*replies, **options)
        (episode,) = self.episodes()
        return episode

    def episodes(self):
        with RunReader(self.out) as run:
            return list(run.episodes())

    def endings(self):
        return [(episode.stop_reason, stored_episode_reward(episode)) for episode in self.episodes()]


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE_S", 0.001)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    # Reading the certificates is a third of a test's time, and the scripted model speaks plain HTTP.
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *_, **__: None)
    scorer = NamedScorer()
    with ScriptedModel(None) as model, scorer.installed():
        yield Rig(model, scorer, tmp_path / "run")
