"""Moves a worker onto the cores that its caller chose. A container would otherwise have the engine's."""

import os
import sys
from contextlib import suppress

from agent_env.sandbox.contract.caller import Cores


def move_onto(cores: Cores) -> None:
    wanted = {*cores.building, *cores.cpu_target, *cores.gpu_judge, *cores.gpu_runner}
    # Linux leaves out, without a word, the cores that the cpuset lacks.
    with suppress(OSError):
        os.sched_setaffinity(0, wanted)
    if missing := sorted(wanted - (allowed := os.sched_getaffinity(0))):
        listing = ",".join(map(str, sorted(allowed)))
        sys.exit(f"it may not use the caller's cores {missing}. Start the caller with `taskset -c {listing}`.")
    os.sched_setaffinity(0, cores.building)
