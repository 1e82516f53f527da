"""From the trace and the samples of a round to its account. Pure."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from agent_env.sandbox.attribution.binaries import Code
from agent_env.sandbox.attribution.primitives import kind_of_kernel, kind_of_operator
from agent_env.sandbox.attribution.sampler import Sample, Tick
from agent_env.sandbox.attribution.trace import DeviceWork, Operator, Trace
from agent_env.sandbox.contract.accounts import PRIMITIVES, Account, Cost, CostKind

STACK_BYTES = 1 << 20
# What tracing may add to a kernel that would otherwise follow closely on another.
TRACED_LAUNCH_US = 1.0
# How much longer code on the CPU may take while it is sampled, which empties the core's caches.
SAMPLING_FACTOR = 1.8
COMPOSITE_SHARE = 0.25
SAMPLED_NAMES = {
    "torch": "PyTorch's code, outside any operator",
    "operator": "PyTorch's other code",
    "scratch": "a library that no backend built",
    "memory": "generated code",
}
UNTRACED = "time that the tracer has no record of"
OTHER_OPERATOR, OTHER_KERNEL = "another operator", "kernels that no operator launched"
Key = tuple[CostKind, str, int | None]


@dataclass(frozen=True)
class ObservedRound:
    trace: Trace
    ticks: Sequence[Tick]
    tick_us: float
    """The processor's time for each tick, on average."""
    calls: int
    on_gpu: bool
    pid: int
    code_at: Callable[[int, int], Code]
    """From a process and an address."""
    jit_kernels: Collection[str]
    """The names of those that a backend compiled, inside the runner, from the submission's text."""
    known_operators: Collection[str]


def unexplained(why: str, call_us: float) -> Account:
    return Account(costs=(Cost(kind="unexplained", name=why, us=call_us, count=1),))


def account_of(observed: ObservedRound) -> Account:
    spent_us, counts = defaultdict[Key, float](float), Counter[Key]()
    operators, calls, tick_us = observed.trace.operators, observed.calls, observed.tick_us
    for operator in operators:
        if operator.is_whole:
            counts[key := _operator_key(operator, observed)] += 1
            # On a GPU, an operator's time is that of its kernels.
            spent_us[key] += 0.0 if operator.on_gpu else operator.cpu_ns / 1e3
    for work in observed.trace.device_work:
        key = _device_key(work, observed)
        counts[key] += key[2] is None
        spent_us[key] += (work.end_ns - work.start_ns) / 1e3
    running, in_kernels = _OperatorsInTime(operators), 0
    for tick in observed.ticks:
        placed = [(sample, running.at(tick.at_ns, sample)) for sample in tick.samples]
        for sample, inside in placed:
            if sampled := _sample_key(sample, inside, observed):
                counts[sampled] += 1
                spent_us[sampled] += tick_us
        # Threads take turns on a core, so a tick counts once.
        in_kernels += any(_is_in_a_kernel(sample, inside, observed) for sample, inside in placed)
    # An operator that only calls others has code of its own too, which takes a small part of the dispatcher's time.
    others: Key = "sampled", SAMPLED_NAMES["operator"], None
    if counts[others] <= COMPOSITE_SHARE * counts["overhead", "Python", None] + 1:
        del counts[others]
    costs = [
        Cost(kind=kind, name=name, us=spent_us[kind, name, size] / calls, count=count / calls, bytes_each=size)
        for (kind, name, size), count in counts.items()
    ]
    device_work = observed.trace.device_work
    # Three standard errors below what the samples say.
    host_us = (in_kernels - 3 * in_kernels**0.5) * tick_us
    added_us = TRACED_LAUNCH_US * len(device_work)
    busy_us = max(_covered_ns(device_work) / 1e3 - added_us, host_us / SAMPLING_FACTOR)
    serial_us = max(sum(work.end_ns - work.start_ns for work in device_work) / 1e3 - added_us, busy_us)
    return Account(
        costs=tuple(costs),
        busy_us=max(0.0, busy_us) / calls,
        serial_us=max(0.0, serial_us) / calls,
        sample_us=tick_us / calls,
        launches=len(device_work) / calls,
        ticks=len(observed.ticks),
    )


class _OperatorsInTime:
    def __init__(self, operators: Sequence[Operator]) -> None:
        self.operators = sorted((each for each in operators if each.is_whole), key=lambda each: each.start_ns)
        self.latest_end, latest = [], 0
        for operator in self.operators:
            self.latest_end.append(latest := max(latest, operator.end_ns))

    def at(self, at_ns: int, sample: Sample) -> bool:
        """Whether an operator accounts for this sample. A vendor's primitive may have threads that work for it."""
        position = bisect_right(self.operators, at_ns, key=lambda each: each.start_ns)
        while position and self.latest_end[position - 1] >= at_ns:
            operator, position = self.operators[position - 1], position - 1
            same_thread = abs(operator.stack - sample.stack) < STACK_BYTES
            if operator.end_ns >= at_ns and (same_thread or kind_of_operator(operator.name) in PRIMITIVES):
                return True
        return False


def _operator_key(operator: Operator, observed: ObservedRound) -> Key:
    name = operator.name if operator.name in observed.known_operators else OTHER_OPERATOR
    return kind_of_operator(operator.name), name, max(1, operator.bytes)


def _device_key(work: DeviceWork, observed: ObservedRound) -> Key:
    loaders = [observed.code_at(observed.pid, address) for address in work.loaders]
    owners = {"own", "scratch"} if work.kernel in observed.jit_kernels else {"own"}
    # If a library has a kernel of the same name, there is no telling which of the two ran.
    if loaders and all(loader.owner in owners for loader in loaders):
        return "own", "", None
    if work.operator >= 0 and (operator := observed.trace.operators[work.operator]).is_whole:
        return _operator_key(operator, observed)
    if work.kernel is None:
        return "copy", "copies", None
    kinds = {kind_of_kernel(loader.binary or "?", work.kernel) for loader in loaders} or {
        kind_of_kernel("", work.kernel)
    }
    kind = kinds.pop() if len(kinds) == 1 else "library"
    return kind, OTHER_KERNEL if kind == "library" else kind, None


def _is_in_a_kernel(sample: Sample, in_an_operator: bool, observed: ObservedRound) -> bool:
    return not in_an_operator and observed.code_at(sample.pid, sample.address).owner in ("own", "math")


def _sample_key(sample: Sample, in_an_operator: bool, observed: ObservedRound) -> Key | None:
    code = observed.code_at(sample.pid, sample.address)
    if code.owner == "package":
        return "sampled", code.package, None
    if code.owner in ("system", "math") or (in_an_operator and sample.pid == observed.pid and code.owner != "scratch"):
        return None
    if code.owner == "own":
        return None if observed.on_gpu else ("own", "", None)
    # Triton launches through a library that it compiles in the runner.
    if code.owner == "overhead" or (code.owner in ("scratch", "operator") and observed.on_gpu):
        return "overhead", "Python", None
    return "sampled", SAMPLED_NAMES[code.owner], None


def _covered_ns(work: Sequence[DeviceWork]) -> int:
    covered = latest = 0
    for each in sorted(work, key=lambda each: each.start_ns):
        covered += max(0, each.end_ns - max(latest, each.start_ns))
        latest = max(latest, each.end_ns)
    return covered
