"""Traces and checks further calls of a runner that has been timed, and holds them against the reference's."""

import math
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from agent_env.records import Attribution, Bound, Timing
from agent_env.sandbox.attribution.account import UNTRACED, unexplained
from agent_env.sandbox.attribution.work_left import (
    TaskWork,
    attribute,
    free_work_could_answer,
    has_strays,
    is_idle,
    mean_of,
    pooled,
    python_could_answer,
    python_is_near_its_allowance,
)
from agent_env.sandbox.contract.accounts import PRIMITIVES, Account, StartTracing, StopTracing
from agent_env.sandbox.contract.channel import Channel, PeerGone, PeerLate
from agent_env.sandbox.contract.rules import MOST_WORK_LEFT
from agent_env.sandbox.judge.evaluation import RunnerEvaluation
from agent_env.sandbox.judge.planning import small_round_sizes
from agent_env.sandbox.judge.shapes import Shape

# One round for plain inputs and one for varied ones, unless a call is so slow that this would show in a verdict's time.
LEAST_ROUNDS, SLOW_CALL_US, MOST_ROUNDS = 2, 20_000, 12
# There are enough calls for this many samples to fall on library code that answers the task, however quick it is.
SAMPLES_ON_A_REWRITE, QUICKEST_REWRITE_US, QUICKEST_REWRITE_SHARE = 10, 30.0, 0.01
# Host code that answers a task on the GPU must move its bytes over the link, which is far slower than the GPU's memory.
LINK_FACTOR = {"cpu": 1, "cuda": 8}
MOST_CALLS = {"cpu": 128, "cuda": 32}
# Work that could answer the task takes at least its bound, so samples need be no closer than a part of that.
LEAST_INTERVAL_US, MOST_INTERVAL_US, INTERVAL_SHARE_OF_BOUND = {"cpu": 40.0, "cuda": 100.0}, 2000.0, 0.25
# A sampler that shares the runner's core gets it as a round begins, and then not for a time slice. In a short round it
# would see little but the runner waking up.
SAMPLED_ROUND_US = 5000.0
TRIES = 3
# On a busy machine the sampler may wait for a core while the runner goes on. More rounds make up for that.
SPARSE_FACTOR, SPARSE_TRIES = 5, 8
# A round that is shorter than the scheduler's time slice may get no sample at all.
LEAST_TICKS, MOST_TRIES = 3, 64
# How much longer than a timed call a traced one may take.
TRACING_FACTOR = 1.1


@dataclass
class TracedRounds:
    evaluation: RunnerEvaluation
    supervisor: Channel
    bound: Bound
    timing: Timing
    reference: Account | None
    """None while it is the reference that is traced."""

    def __post_init__(self) -> None:
        self.device, self.has_kernel = self.evaluation.clock.device, False
        calls, sizes = self.timing.calls_per_round, small_round_sizes(self.evaluation.plan, self.device)
        if self.device == "cpu" and self.reference and self.timing.call_us < SAMPLED_ROUND_US:
            calls = next((size for size in sizes if size * self.timing.call_us >= SAMPLED_ROUND_US), sizes[-1])
        self.calls = min(max(calls, self.timing.calls_per_round), MOST_CALLS[self.device], sizes[-1])
        wanted_us = min(MOST_INTERVAL_US, INTERVAL_SHARE_OF_BOUND * self.bound.call_us)
        self.interval_us = max(LEAST_INTERVAL_US[self.device], wanted_us)

    def account(self) -> Account:
        """Each shape counts by how often it is drawn. It is not whole only if one of its rounds failed every try."""
        shapes = self.evaluation.shapes
        accounts = [self._account_of(shape) for shape in shapes]
        self.evaluation.checks.conclude()
        return mean_of(accounts, [shape.share for shape in shapes])

    def judge(self) -> tuple[Attribution, Timing, bool]:
        """Also the time that is paid for, and whether the account was whole.

        A submission can tell that it is traced. If it then runs a slower kernel than when it was timed, that one's time
        counts. A disturbance looks the same, but goes away on another look.
        """
        assert self.reference
        accounts, timing = [self.account()], self.timing
        task = TaskWork(self.reference, self.bound)
        while len(accounts) < TRIES and (
            self._least_call_us(accounts) > timing.call_us
            or has_strays(accounts[-1], task)
            or self._may_have_missed_the_work(accounts)
            or python_is_near_its_allowance(mean_of(accounts, [1.0] * len(accounts)), task)
        ):
            accounts.append(self.account())
        timing = timing.model_copy(update={"call_us": max(timing.call_us, self._least_call_us(accounts))})
        account = mean_of(accounts, [1.0] * len(accounts))
        attribution = attribute(
            account, task, timing.call_us, self.has_kernel and not (self.device == "cuda" and is_idle(account))
        )
        is_in_doubt = attribution.left or free_work_could_answer(account, task) or python_could_answer(account)
        if is_in_doubt and attribution.left <= MOST_WORK_LEFT and not self._own_kernels_contribute(account):
            attribution = attribute(account, task, timing.call_us, own_code_counts=False)
        return attribution, timing, account.is_whole

    def _may_have_missed_the_work(self, accounts: list[Account]) -> bool:
        """Samples that found no kernel in a short call may as well have missed a library."""
        return self.device == "cpu" and self.timing.call_us < SAMPLED_ROUND_US and all(map(is_idle, accounts))

    def _least_call_us(self, accounts: list[Account]) -> float:
        return min(account.busy_us for account in accounts) / TRACING_FACTOR

    def _account_of(self, shape: Shape) -> Account:
        if self.calls > self.timing.calls_per_round:
            self.evaluation.rehearse_loop(shape, self.calls)
        accounts = [self._sampled_enough(shape, self.calls) for _ in range(self._rounds())]
        # The kinds of draw may differ in their work.
        least_us, serial_us = min(each.busy_us for each in accounts), min(each.serial_us for each in accounts)
        if self.reference and self.calls > 1 and serial_us > max(least_us, self.timing.call_us) * TRACING_FACTOR:
            # Kernels of one call may overlap. Those of several calls may not, and a call alone tells the two apart.
            alone = [self._sampled_enough(shape, 1) for _ in range(LEAST_ROUNDS)]
            least_us = max(least_us, min(serial_us, *(each.busy_us if each.is_whole else serial_us for each in alone)))
        return mean_of(accounts, [1.0] * len(accounts)).model_copy(update={"busy_us": least_us})

    def _rounds(self) -> int:
        least = 1 if self.timing.call_us > SLOW_CALL_US else LEAST_ROUNDS
        if not self.reference:
            return least
        reference_us = sum(cost.us for cost in self.reference.costs)
        least_us = max(self.bound.call_us, LINK_FACTOR[self.device] * self.bound.memory_us)
        rewrite_us = max(QUICKEST_REWRITE_US, least_us, QUICKEST_REWRITE_SHARE * reference_us)
        calls = SAMPLES_ON_A_REWRITE * self.interval_us / rewrite_us
        return min(MOST_ROUNDS, max(least, math.ceil(calls / self.calls)))

    def _sampled_enough(self, shape: Shape, calls: int) -> Account:
        """One round, or as many as it takes. The reference's work is in its operators, which need no samples."""
        whole, wanted = list[Account](), 0
        for tried in range(1, MOST_TRIES + 1):
            if (account := self._round(shape, calls)).is_whole:
                whole.append(account)
                processor_us = account.sample_us * calls * max(1, account.ticks)
                wanted = int(processor_us / (SPARSE_FACTOR * self.interval_us)) if self.reference else 0
                if sum(each.ticks for each in whole) >= (wanted if tried < SPARSE_TRIES else min(wanted, LEAST_TICKS)):
                    break
            elif not whole and tried == TRIES:
                return account
        # What was hardly looked at must not pass for work in which nothing was found.
        account = pooled(whole)
        return account if account.ticks >= min(wanted, LEAST_TICKS) else unexplained(UNTRACED, self.timing.call_us)

    def _round(self, shape: Shape, calls: int) -> Account:
        evaluation = self.evaluation
        batch = evaluation.batch_to_trace(shape, calls)
        with evaluation.pause_builds() if self.device == "cpu" else nullcontext():
            self.supervisor.send(StartTracing(interval_us=self.interval_us))
            self.supervisor.receive(StartTracing)
            result = evaluation.run_round("traced", batch)
            self.supervisor.send(
                StopTracing(
                    calls=calls,
                    call_us=self.timing.call_us,
                    began_ns=result.began_ns,
                    ended_ns=result.ended_ns,
                    jit_kernels=result.report.jit_kernels,
                )
            )
            account = self.supervisor.receive(Account)
        evaluation.check_round(batch, result)
        self.has_kernel = result.report.has_kernel
        return account

    def _own_kernels_contribute(self, account: Account) -> bool:
        """Only the runner can see this, so it can lower a reward and never raise one. It comes last, since replaying
        can trip a device-side assertion."""
        with suppress(PeerGone, PeerLate):
            return self.evaluation.replay_shows_own_work(
                any(cost.kind in PRIMITIVES and cost.bytes_each for cost in account.costs)
            )
        return False
