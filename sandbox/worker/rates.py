"""A device's rates: measured once for each kind of hardware, and shared by all workers through their caller's store."""

import time
from collections.abc import Callable

from agent_env.records import Device, Machine
from agent_env.sandbox.contract.channel import ChannelError
from agent_env.sandbox.contract.messages import JudgeFailed, MeasureRates
from agent_env.sandbox.contract.rates import Rates
from agent_env.sandbox.worker.lease import AskStore
from agent_env.sandbox.worker.processes import Processes
from agent_env.sandbox.worker.profiles import hardware_and_versions

MEASURING_S = 60


class DeviceRates:
    """Only for whoever holds the device."""

    def __init__(self, machine: Machine, ask_store: AskStore, measure: Callable[[Device], Rates | None]) -> None:
        self._machine, self._ask_store, self._measure = machine, ask_store, measure
        self._known: dict[Device, Rates] = {}

    def of(self, device: Device) -> Rates | None:
        """None if they can't be measured now, as when the GPU's memory is full. The next call tries again."""
        if device not in self._known:
            key = repr(("rates", device, hardware_and_versions(self._machine, device)))
            if not (entry := self._ask_store(key, None)):
                if not (measured := self._measure(device)):
                    return None
                offer = measured.model_dump_json().encode()
                entry = self._ask_store(key, offer) or offer
            self._known[device] = Rates.model_validate_json(entry)
        return self._known[device]


def measure_rates(processes: Processes, device: Device) -> Rates | None:
    """In a process that no task has run in, since every task's bound rests on them."""
    with processes.spawn("judge", on_gpu=device == "cuda") as process:
        process.channel.deadline = time.monotonic() + MEASURING_S
        processes.pause.begin(bounded=False)
        try:
            process.channel.send(MeasureRates(device=device))
            answer = process.channel.receive(Rates, JudgeFailed)
        except ChannelError:
            return None
        finally:
            processes.pause.end()
    return answer if isinstance(answer, Rates) else None
