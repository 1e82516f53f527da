"""Imports the submission with no GPU, to find its builds before it holds the device."""

import time

from agent_env.records import Failure
from agent_env.sandbox.contract.channel import ChannelError, PeerLate
from agent_env.sandbox.contract.messages import Discovered
from agent_env.sandbox.worker.exits import failure_of_exit
from agent_env.sandbox.worker.job_state import JobState


def discover(state: JobState, init_args: bytes | None = None, with_task: bool = False) -> Discovered:
    """With `init_args` or the task the model is constructed too, for a job that no runner will see."""
    limit_s = state.limits.import_s
    with state.running("discover"), state.worker.processes.spawn("discovery") as process:
        process.channel.deadline = time.monotonic() + limit_s
        try:
            process.channel.send(state.program(init_args, with_task))
            return process.channel.receive(Discovered)
        except PeerLate:
            raise Failure("timeout", f"Importing the file took more than {limit_s:g} s.", "import") from None
        except ChannelError:
            if (failure := failure_of_exit(process, "import")).status == "rejected":
                raise failure from None
            # It may have left for want of a GPU. The runner will show.
            return Discovered()
