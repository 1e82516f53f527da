"""All that an environment is made from. A pickled environment is this and nothing else."""

from typing import Any, Self

from agent_env.records import EpisodeRules, Record, ScoringOptions
from agent_env.remote.wire import ServerInfo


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

    def for_a_run(self) -> dict[str, Any]:
        """What shapes an episode or a verdict, and so must not change when a run is resumed."""
        config = self.scoring.model_dump(mode="json", include={"device", "limits", "advice"})
        config["rules"] = self.rules.model_dump(mode="json")
        if not self.rules.tf32:
            # A stored config without the key had TF32 off, and must compare as equal.
            del config["rules"]["tf32"]
        return config

    def on_the_terms_of(self, server: NamedServer, agreed: ServerInfo) -> Self:
        rules = self.rules.model_copy(update={"baseline": agreed.terms.baseline, "tf32": agreed.terms.tf32})
        server = server.model_copy(update={"agreed": agreed})
        return self.model_copy(update={"scoring": agreed.terms, "rules": rules, "server": server})
