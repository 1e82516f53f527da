"""All that is learnt of a task once. The supervisor keeps it, unopened, for the task's next judge."""

from dataclasses import dataclass, field

from agent_env.sandbox.contract.messages import ArenaPlan
from agent_env.sandbox.judge.admission import Profile
from agent_env.sandbox.judge.reference import Traits


@dataclass
class Dossier:
    traits: Traits
    profile: Profile
    plan: ArenaPlan
    copying_us: dict[int, float] = field(default_factory=dict)
    working_bytes: int = 0
