"""Walks a trace from its results back to its inputs. Whatever no result depends on is left out."""

import time
from collections import Counter, defaultdict
from contextlib import suppress

from agent_env.sandbox.contract.rates import Precision
from agent_env.sandbox.judge.bound.demand import Demand, Mask, share_of
from agent_env.sandbox.judge.bound.precision import precision_of
from agent_env.sandbox.judge.bound.products import PRODUCTS
from agent_env.sandbox.judge.bound.reads import reads_of
from agent_env.sandbox.judge.bound.trace import Buffer, Operation, View

SUMS = {"sum", "mean", "avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"}
LINEAR = {"add", "sub", "rsub", "neg", "clone", "copy", "_to_copy"}


class BackwardPass:
    def __init__(self, demand: Demand) -> None:
        """`demand` has the call's results. After `run` it has what the call needs to begin with."""
        self.demand = demand
        self.constants = Demand(demand.device)
        """What is needed of the weights, once all that can be worked out beforehand has been."""
        self.flops = Counter[Precision]()
        self._unsummed = defaultdict[Buffer, float](float, dict.fromkeys(demand.masks, 1.0))
        """Below 1 for a buffer of which only sums are needed: their number over that of its elements."""

    def run(self, operations: list[Operation], deadline: float) -> None:
        """Empties `operations`, to free their notes. Cut short by the deadline, it has found a part of the work."""
        while operations and time.monotonic() < deadline:
            op = operations.pop()
            needed = [self.demand.take(view) for view in op.written]
            if any(mask is not None for mask in needed):
                # A form of an operator that its rule doesn't know, or a missing note, only makes the bound smaller.
                with suppress(Exception):
                    self._visit(op, needed)

    def _visit(self, op: Operation, needed: list[Mask | None]) -> None:
        unsummed = max(self._unsummed[view.buffer] for view in op.written)
        product = PRODUCTS.get(op.name)
        for view, mask in reads_of(op, needed):
            if product and unsummed < 1 and not view.varies:
                continue  # the sum can be folded into these weights
            self.demand.add(view, mask)
            if op.varies and not view.varies:
                self.constants.add(view, mask)
            self._unsummed[view.buffer] = max(self._unsummed[view.buffer], _unsummed_of(view, op, unsummed))
        if product and op.varies and needed[0] is not None:
            flops = 2 * product.multiplications(op) * share_of(needed[0]) * unsummed
            self.flops[precision_of(op.arguments[product.factors[0]].dtype)] += round(flops)


def _unsummed_of(operand: View, op: Operation, of_result: float) -> float:
    """A sum of products can be had from sums of their factors, if all between the two is linear."""
    others_vary = sum(each.varies for each in op.operands) > 1
    if op.name in PRODUCTS and not others_vary and "attention" not in op.name:
        return 0.0  # two layers with nothing between them fold into one
    if op.name in SUMS:
        return of_result * min(1.0, op.written[0].numel / max(1, operand.numel))
    is_scaled = op.name == "mul" or (op.name == "div" and operand is op.operands[0])
    return of_result if op.name in LINEAR or (is_scaled and not others_vary) else 1.0
