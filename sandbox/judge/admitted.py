"""All that a judge learns of a task once. It is kept, unopened, in the task's profile, for the task's other judges."""

from dataclasses import dataclass, field

from agent_env.sandbox.contract.accounts import Account
from agent_env.sandbox.contract.messages import ArenaPlan
from agent_env.sandbox.judge.admission import AdmissionResult
from agent_env.sandbox.judge.reference import Traits


@dataclass
class AdmittedTask:
    traits: Traits
    profile: AdmissionResult
    plan: ArenaPlan
    copying_us: dict[int, float] = field(default_factory=dict)
    working_bytes: int = 0
    reference_s: float = 0.0
    """What the runner took in all, when the reference was first timed."""
    account: Account | None = None
    """Of the reference as it is written."""
