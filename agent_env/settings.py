"""All that an environment is made from. A pickled environment is this and nothing else."""

from typing import Any, Self

from pydantic import InstanceOf

from agent_env.formulas import KERNEL_WORK, Formula
from agent_env.records import EpisodeRules, Record, ScoringOptions
from agent_env.remote.wire import ServerInfo
from agent_env.tools.registry import ToolRegistry
from agent_env.version import JUDGE_RULES


class NamedServer(Record):
    url: str
    named: dict[str, Any]
    """The scoring options that the caller chose, which the server's must match."""
    agreed: ServerInfo | None = None


class Settings(Record):
    scoring: ScoringOptions
    rules: EpisodeRules
    server: NamedServer | None = None
    ray: str | None = None
    tools: InstanceOf[ToolRegistry] = ToolRegistry()
    formula: InstanceOf[Formula] = KERNEL_WORK

    @property
    def judge_rules(self) -> int:
        return self.server.agreed.judge_rules if self.server and self.server.agreed else JUDGE_RULES

    def for_a_run(self) -> dict[str, Any]:
        """What shapes an episode or a verdict, and so must not change when a run is resumed."""
        config = self.scoring.model_dump(mode="json", include={"device", "limits", "advice"})
        config["rules"] = self.rules.model_dump(mode="json") | {"baseline": self.scoring.baseline}
        if self.scoring.tf32:
            config["rules"]["tf32"] = True
        if self.scoring.language:
            config["language"] = self.scoring.language
        if self.tools.added:
            config["tools"] = self.tools.budgets
        return config

    def on_the_terms_of(self, server: NamedServer, agreed: ServerInfo) -> Self:
        server = server.model_copy(update={"agreed": agreed})
        return self.model_copy(update={"scoring": agreed.terms, "server": server})
