"""Notices a timing that was taken while something else slowed the machine, and decides what stands for it.

A fixed probe is timed before and after each timing, by a runner that holds no submission yet, while builds and imports
are paused. No submission's code is running then, and nothing that a submission does on the clock counts as a sign.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from statistics import median

from agent_env.records import Device, Timing
from agent_env.records.measurements import DISTURBED_SLOWDOWN

ProbeTimes = Mapping[str, float]
"""The microseconds of each part of the probe."""

# A change that lasts for a quarter of these is how the machine now is.
KEPT_PROBES = 128
# Before each further look at a slow probe. The first outlasts the driver's clearing of the last runner's memory, by
# which a submission could otherwise set the probe off.
PAUSES_S = (0.25, 0.02, 0.02)
MAX_REPEATS = 2
# Timings that are this close differ by noise. If the later one stood, a repeat would be another draw of it.
SAME_TIME_FACTOR = 1.15


def slowdown(probe: ProbeTimes, earlier: Sequence[ProbeTimes]) -> float:
    """Of its worst part, against that part's usual time."""
    if not earlier:
        return 1.0
    # The upper quartile. On a machine that is always noisy, a repeat would cost time and be no calmer.
    usual_us = {part: sorted(each[part] for each in earlier)[3 * len(earlier) // 4] for part in probe}
    return max(time_us / usual_us[part] for part, time_us in probe.items())


def standing(timings: Sequence[Timing]) -> tuple[int, float | None]:
    """Which of a timing and its repeats is paid, and the slowdown to give it. None is chosen for being quicker."""
    calmest = min(range(len(timings)), key=lambda number: timings[number].probe_slowdown or 0)
    quicker_us, slower_us = sorted([timings[0].call_us, timings[calmest].call_us])
    return calmest if slower_us > SAME_TIME_FACTOR * quicker_us else 0, timings[calmest].probe_slowdown


class Probes:
    """Only for whoever holds the device."""

    def __init__(self, time_probe: Callable[[Device], ProbeTimes | None]) -> None:
        self._time_probe = time_probe
        self._earlier = defaultdict[Device, deque[ProbeTimes]](lambda: deque(maxlen=KEPT_PROBES))

    def slowdown_now(self, device: Device) -> float | None:
        """None if no runner could time the probe."""
        earlier, probe = self._earlier[device], self._time_probe(device)
        if probe and slowdown(probe, earlier) > DISTURBED_SLOWDOWN:
            probe = self._later(device)
        if not probe:
            return None
        found = slowdown(probe, earlier)
        earlier.append(probe)
        return found

    def _later(self, device: Device) -> ProbeTimes | None:
        """The median of a few looks, since a neighbour that comes and goes would pass on the best of them."""
        looks = []
        for pause_s in PAUSES_S:
            time.sleep(pause_s)
            if look := self._time_probe(device):
                looks.append(look)
        return {part: median(look[part] for look in looks) for part in looks[0]} if looks else None
