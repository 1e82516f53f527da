"""The geometry of convolution and pooling."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from agent_env.sandbox.judge.bound.demand import Mask
from agent_env.sandbox.judge.bound.trace import Operation

# A longer filter is cheaper by FFT.
MAX_PRODUCTS_ALONG_AN_AXIS = 16


@dataclass(frozen=True)
class Axis:
    transposed: bool
    inputs: int
    outputs: int
    taps: int
    stride: int
    padding: int
    dilation: int

    def pairs(self) -> Iterator[tuple[range, range]]:
        """For each tap, the inputs and the outputs that it joins. Padding is left out."""
        wide, narrow = (self.outputs, self.inputs) if self.transposed else (self.inputs, self.outputs)
        for tap in range(self.taps):
            shift = tap * self.dilation - self.padding
            dense = range(max(0, -(shift // self.stride)), min(narrow, (wide - 1 - shift) // self.stride + 1))
            if dense:
                strided = range(dense[0] * self.stride + shift, dense[-1] * self.stride + shift + 1, self.stride)
                yield (dense, strided) if self.transposed else (strided, dense)

    def products(self) -> float:
        """Winograd's method makes two neighbouring outputs with one product more than there are taps."""
        direct = sum(len(inputs) for inputs, _ in self.pairs())
        if self.stride > 1:
            return direct
        return min(direct, min(self.inputs, self.outputs) * min((self.taps + 1) / 2, MAX_PRODUCTS_ALONG_AN_AXIS))


def axes_of(op: Operation, taps: Sequence[int]) -> list[Axis]:
    count, arguments = len(taps), op.arguments
    settings = arguments["stride"] or taps, arguments["padding"], arguments.get("dilation", [1])
    sizes = op.operands[0].shape[-count:], op.written[0].shape[-count:], taps
    columns = zip(*sizes, *(for_each_axis(each, count) for each in settings), strict=True)
    return [Axis(arguments.get("transposed", False), *column) for column in columns]


def for_each_axis(setting: int | Sequence[int], count: int) -> list[int]:
    listed = [setting] if isinstance(setting, int) else list(setting)
    return listed * count if len(listed) == 1 else listed


def inputs_under(axes: Sequence[Axis], mask: Mask) -> Mask:
    """The axes are the mask's last dimensions."""
    if mask is True:
        read = [_spread(axis, torch.ones(axis.outputs, dtype=torch.bool), -1) for axis in axes]
        if all(each.all() for each in read):
            return True
        return torch.stack(torch.meshgrid(read, indexing="ij")).all(0)
    for at, axis in enumerate(axes, -len(axes)):
        mask = _spread(axis, mask, at)
    return mask


def products_of(axes: Sequence[Axis]) -> float:
    """For one sample and one pair of channels."""
    return math.prod(axis.products() for axis in axes)


def _spread(axis: Axis, mask: torch.Tensor, at: int) -> torch.Tensor:
    outputs = mask.movedim(at, 0)
    inputs = outputs.new_zeros(axis.inputs, *outputs.shape[1:])
    for read, made in axis.pairs():
        inputs[read.start : read.stop : read.step] |= outputs[made.start : made.stop : made.step]
    return inputs.movedim(0, at)
