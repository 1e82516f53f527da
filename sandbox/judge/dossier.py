"""All that is learnt of a task once. The supervisor keeps it, unopened, for the task's next judge."""

from dataclasses import dataclass, field

from agent_env.sandbox.contract.messages import ArenaPlan
from agent_env.sandbox.judge.admission import Profile
from agent_env.sandbox.judge.reference import Origin


@dataclass
class Dossier:
    origin: Origin
    mutated: set[int]
    profile: Profile
    plan: ArenaPlan
    copying_us: dict[int, float] = field(default_factory=dict)
    working_bytes: int = 0
