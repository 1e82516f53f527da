"""How much of a task's work a submission leaves to libraries. Pure.

Own time can be padded, so it only ever limits what counts as replaced. It is never enough to make anything count.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from agent_env.records import MAX_KERNELS, Attribution, Bound, OperatorTime
from agent_env.sandbox.attribution.account import SAMPLED_NAMES
from agent_env.sandbox.attribution.primitives import RECURRENT
from agent_env.sandbox.contract.accounts import PRIMITIVES, Account, Cost, CostKind, Primitive
from agent_env.sandbox.contract.rules import NEGLIGIBLE_LIBRARY_SHARE

# Operators on little data, such as a last sum over partial results, may together touch this share of the task's bytes.
SMALL_SHARE, SMALL_BYTES = 1 / 8, 16 << 10
# In a CUDA graph their sizes are not known, and two kernels of this length pass instead.
SMALL_KERNELS, SMALL_KERNEL_US = 2, 4.0
# A primitive is free up to this many times the reference's use of it. More would be other work in its guise.
PRIMITIVE_FACTOR = 2
# What Python and the dispatcher may take for one call, as traced. More is taken to be computation. On the CPU the calls
# of a kernel can't be counted, so its time stands for them.
OVERHEAD_US, OVERHEAD_US_ON_A_GPU, OVERHEAD_US_A_LAUNCH, OVERHEAD_US_AN_OPERATOR, OVERHEAD_FACTOR = (
    200,
    2000,
    150,
    20,
    30,
)
COLD_SHARE, STANDARD_ERRORS = 0.5, 3
# Far less, once Python has been handed this share of the task's bytes to compute on.
OVERHEAD_US_WITH_THE_DATA, READOUT_SHARE = 100.0, 0.25
# Code that only makes views or shapes now and then falls outside the lists of such code.
STRAY_SAMPLES, STRAY_US, STRAY_SHARE = 2, 10.0, 0.25
# A kernel stands for at most this many times its own time in work that it has replaced.
CREDIT_FACTOR, EMPTY_KERNEL_US, EMPTY_FUNCTION_US = 10, 2.0, 5.0


def mean_of(accounts: Sequence[Account], weights: Sequence[float]) -> Account:
    shares = [weight / sum(weights) for weight in weights]
    costs = defaultdict[tuple[CostKind, str, int | None], list[float]](lambda: [0.0, 0.0])
    for account, share in zip(accounts, shares, strict=True):
        for cost in account.costs:
            total = costs[cost.kind, cost.name, cost.bytes_each]
            total[:] = total[0] + share * cost.us, total[1] + share * cost.count
    pairs = list(zip(accounts, shares, strict=True))
    return Account(
        costs=tuple(
            Cost(kind=kind, name=name, us=us, count=count, bytes_each=size)
            for (kind, name, size), (us, count) in costs.items()
        ),
        busy_us=sum(account.busy_us * share for account, share in pairs),
        sample_us=max(account.sample_us * share for account, share in pairs),
        launches=sum(account.launches * share for account, share in pairs),
        ticks=sum(account.ticks for account in accounts),
    )


def pooled(rounds: Sequence[Account]) -> Account:
    """Of rounds that did the same work, so that each of their samples counts alike."""
    # The least, since a disturbance only adds to these.
    times = {"busy_us": min(each.busy_us for each in rounds), "serial_us": min(each.serial_us for each in rounds)}
    return mean_of(rounds, [max(1, each.ticks) for each in rounds]).model_copy(update=times)


@dataclass(frozen=True)
class TaskWork:
    """What a submission's account is held against."""

    reference: Account
    bound: Bound

    @property
    def library_kinds(self) -> set[CostKind]:
        """A primitive, or a copy, is free only where the reference has other work too."""
        kinds: set[CostKind] = {"library", "sampled", "unexplained"}
        if _of(self.reference, "library", "unexplained"):
            return kinds
        if _of(self.reference, "attention"):  # its softmax is other work
            return kinds | (set(PRIMITIVES) - {"matrix product"})
        return kinds | set(PRIMITIVES) | (set() if _of(self.reference, *PRIMITIVES) else {"copy"})

    def uses_of(self, primitive: Primitive) -> list[Cost]:
        """Attention, convolutions and recurrent layers are made of matrix products, and may be taken apart."""
        if primitive != "matrix product":
            return _of(self.reference, primitive)
        recurrent = [cost for cost in self.reference.costs if cost.name in RECURRENT]
        return [*_of(self.reference, primitive, "attention", "convolution"), *recurrent]

    @property
    def free_primitives(self) -> list[Primitive]:
        return [kind for kind in PRIMITIVES if kind not in self.library_kinds and self.uses_of(kind)]

    @property
    def library(self) -> list[Cost]:
        return _of(self.reference, *self.library_kinds)

    @property
    def small_bytes(self) -> float:
        small = max(SMALL_SHARE * self.bytes, min(SMALL_BYTES, self.bytes / 2))
        return min(small, NEGLIGIBLE_LIBRARY_SHARE * _bytes(self.library))

    @property
    def bytes(self) -> int:
        return self.bound.bytes or 2 * SMALL_BYTES


def attribute(account: Account, task: TaskWork, call_us: float, own_code_counts: bool = True) -> Attribution:
    """With `own_code_counts` False the result is known not to come from the submission's code, so nothing is free."""
    if own_code_counts:
        library = _library_work(account, task)
    else:
        library = [*_all_library_work(account), *_computation_in_python(account, _reads_the_data(account, task))]
    library_us, reference_us, own_us = _us(library), _us(task.library), _us(_of(account, "own"))
    free_us = max(0.0, _us(_all_library_work(account)) + _us(_of(account, "fill")) - library_us)
    if not own_code_counts or not account.is_whole:
        left = 1.0
    elif library_us <= NEGLIGIBLE_LIBRARY_SHARE * min(reference_us, task.bound.memory_us or task.bound.call_us):
        left = 0.0
    else:
        left = library_us / (library_us + min(_credit_us(account, library, task), _replaced_us(account, library, task)))
    # Tracing slows a call on the CPU, and the model should read times that add up to the one it is paid for.
    scale = min(1.0, call_us / total_us) if (total_us := own_us + free_us + library_us) else 1.0
    by_name = defaultdict[str, float](float)
    for cost in library:
        by_name[cost.name] += cost.us * scale
    longest = sorted(by_name.items(), key=lambda item: -item[1])[:MAX_KERNELS]
    return Attribution(
        own_us=own_us * scale,
        free_us=free_us * scale,
        library_us=library_us * scale,
        reference_library_us=reference_us,
        left=left,
        operators=tuple(OperatorTime(name=name, call_us=us) for name, us in longest if us),
        free=("fill", *["copy"] * ("copy" not in task.library_kinds), *task.free_primitives),
    )


def free_work_could_answer(account: Account, task: TaskWork) -> bool:
    """Whether copies and primitives take long enough to have made the result with no kernel's help."""
    return bool(_of(account, *PRIMITIVES)) or _us(_of(account, "copy")) > task.bound.memory_us / 4


def python_could_answer(account: Account) -> bool:
    """Whether Python, or a package such as NumPy, may have made the result on the CPU, within its allowance."""
    packages = [cost for cost in _of(account, "sampled") if cost.name not in SAMPLED_NAMES.values()]
    least_us = max(_us(_of(account, "own")), OVERHEAD_US_WITH_THE_DATA)
    return not account.launches and (bool(packages) or _us(_of(account, "overhead")) > least_us)


def has_strays(account: Account, task: TaskWork) -> bool:
    """Whether samples fell on library code, but too few to count. More calls then decide."""
    return bool(_of(account, "sampled")) and not _sampled_work(account, _us(task.library))


def python_is_near_its_allowance(account: Account, task: TaskWork) -> bool:
    """Whether the samples are too few to say on which side of it Python's time lies. More calls then decide."""
    allowed_us, error_us = _python_allowance(account, _reads_the_data(account, task))
    return max(allowed_us / 2, allowed_us - error_us) < _us(_of(account, "overhead")) <= allowed_us + error_us


def is_idle(account: Account) -> bool:
    return not _of(account, "own")


def _all_library_work(account: Account) -> list[Cost]:
    return _of(account, "library", "sampled", "unexplained", "copy", *PRIMITIVES)


def _library_work(account: Account, task: TaskWork) -> list[Cost]:
    exact = _of(account, *(task.library_kinds - {"sampled", "unexplained"}))
    for primitive in PRIMITIVES:
        if primitive not in task.library_kinds:
            exact += _beyond_the_references(_of(account, primitive), task.uses_of(primitive))
    reads_the_data = _reads_the_data(account, task)
    return [
        *_without_the_small(exact, task),
        *_sampled_work(account, 0.0 if reads_the_data else _us(task.library)),
        *_computation_in_python(account, reads_the_data),
        *_of(account, "unexplained"),
    ]


def _reads_the_data(account: Account, task: TaskWork) -> bool:
    return _bytes(_of(account, "readout")) > READOUT_SHARE * task.bytes


def _beyond_the_references(costs: list[Cost], references: list[Cost]) -> list[Cost]:
    """By size where that is known, since a time on the CPU varies."""
    if not _us(costs):
        return []
    free = PRIMITIVE_FACTOR * _us(references) / _us(costs)
    if all(cost.bytes_each for cost in costs):
        free = max(free, PRIMITIVE_FACTOR * _bytes(references) / _bytes(costs))
    return [_part(cost, 1 - free) for cost in costs] if free < 1 else []


def _without_the_small(costs: list[Cost], task: TaskWork) -> list[Cost]:
    room, kept = task.small_bytes, []
    for cost in sorted((cost for cost in costs if cost.bytes_each), key=lambda cost: _bytes([cost])):
        if (room := room - _bytes([cost])) < 0:
            kept.append(cost)
    kernels = [cost for cost in costs if not cost.bytes_each]
    count, most_us = sum(cost.count for cost in kernels), min(_us(task.library), task.bound.call_us) / 2
    are_small = count <= SMALL_KERNELS and _us(kernels) <= min(count * SMALL_KERNEL_US, most_us)
    return kept if are_small else kept + kernels


def _sampled_work(account: Account, reference_us: float) -> list[Cost]:
    """With its part of the overhead, as an operator's time has."""
    sampled, few_us = _of(account, "sampled"), STRAY_SAMPLES * account.sample_us
    # No view or shape needs PyTorch's loops, and on a small task they could do all of the work in STRAY_US.
    loops_us = _us(cost for cost in sampled if cost.name == SAMPLED_NAMES["torch"])
    if loops_us <= few_us and _us(sampled) <= max(few_us, min(STRAY_US, STRAY_SHARE * reference_us)):
        return []
    factor = 1 + _us(_of(account, "overhead")) / _us([*_of(account, "own"), *_all_library_work(account)])
    return [_part(cost, factor) for cost in sampled]


def _computation_in_python(account: Account, reads_the_data: bool) -> list[Cost]:
    allowed_us = sum(_python_allowance(account, reads_the_data))
    return [_part(cost, 1 - allowed_us / cost.us) for cost in _of(account, "overhead") if cost.us > allowed_us]


def _python_allowance(account: Account, reads_the_data: bool) -> tuple[float, float]:
    """With the error that samples may have at that time."""
    if reads_the_data:
        allowed_us = OVERHEAD_US_WITH_THE_DATA
    elif account.launches:
        allowed_us = OVERHEAD_US_ON_A_GPU + OVERHEAD_US_A_LAUNCH * account.launches
    else:
        operators = sum(cost.count for cost in account.costs if cost.bytes_each)
        allowed_us = OVERHEAD_US + OVERHEAD_US_AN_OPERATOR * operators + OVERHEAD_FACTOR * _us(_of(account, "own"))
    # A long primitive leaves the caches cold for the Python after it.
    allowed_us += COLD_SHARE * _us(_of(account, *PRIMITIVES))
    return allowed_us, STANDARD_ERRORS * (account.sample_us * (allowed_us + account.sample_us)) ** 0.5


def _credit_us(account: Account, library: list[Cost], task: TaskWork) -> float:
    """On a small task a real kernel takes as long as an empty one. That is only held against it beside a rewrite."""
    own, kept = _of(account, "own"), {cost.name for cost in task.library}
    if account.launches:
        own_us, empty_us = _us(own), EMPTY_KERNEL_US * sum(cost.count for cost in own)
    else:
        own_us, empty_us = _us(own) + account.sample_us, EMPTY_FUNCTION_US
    if all(cost.name in kept for cost in library):
        return CREDIT_FACTOR * own_us
    return own_us + (CREDIT_FACTOR - 1) * max(0.0, own_us - empty_us)


def _replaced_us(account: Account, library: list[Cost], task: TaskWork) -> float:
    """The reference's work that is gone, less what has come in its place.

    An operator that is kept is priced as in the reference, by its bytes, so that noise replaces nothing.
    """
    free = task.free_primitives
    before, after = defaultdict[str, list[Cost]](list), defaultdict[str, list[Cost]](list)
    for cost in [*task.library, *_of(task.reference, *free)]:
        before[cost.kind if cost.kind in free else cost.name].append(cost)
    for cost in [*(cost for cost in library if cost.kind not in free), *_of(account, *free)]:
        after[cost.kind if cost.kind in free else cost.name].append(cost)
    replaced_us = sum(_us(costs) for costs in before.values())
    for name, costs in after.items():
        is_sized = _bytes(before[name]) and all(cost.bytes_each for cost in costs)
        price_us = _us(before[name]) * _bytes(costs) / _bytes(before[name]) if is_sized else _us(costs)
        replaced_us -= min(price_us, _us(before[name])) if name in free else price_us
    return max(0.0, replaced_us)


def _of(account: Account, *kinds: CostKind) -> list[Cost]:
    return [cost for cost in account.costs if cost.kind in kinds]


def _us(costs: Iterable[Cost]) -> float:
    return sum(cost.us for cost in costs)


def _bytes(costs: Iterable[Cost]) -> float:
    return sum(cost.count * (cost.bytes_each or 0) for cost in costs)


def _part(cost: Cost, share: float) -> Cost:
    return cost.model_copy(update={"us": cost.us * share, "count": cost.count * share})
