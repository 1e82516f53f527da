"""A program for each row: one pass for its running maximum and sums, and one for the gradient."""

import torch
import triton
import triton.language as tl


@triton.jit
def cross_entropy_kernel(logits, labels, losses, grad, smoothing, CLASSES: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    logits, grad, label = logits + row * CLASSES, grad + row * CLASSES, tl.load(labels + row)
    highest, exponentials, total = -float("inf"), 0.0, 0.0
    for start in range(0, CLASSES, BLOCK):
        column = start + tl.arange(0, BLOCK)
        values = tl.load(logits + column, column < CLASSES, -float("inf"))
        higher = tl.maximum(highest, tl.max(values))
        exponentials = exponentials * tl.exp(highest - higher) + tl.sum(tl.exp(values - higher))
        total += tl.sum(tl.where(column < CLASSES, values, 0.0))
        highest = higher
    log_sum = highest + tl.log(exponentials)
    loss = log_sum - (1 - smoothing) * tl.load(logits + tl.maximum(label, 0)) - smoothing * total / CLASSES
    tl.store(losses + row, tl.where(label >= 0, loss, 0.0))
    for start in range(0, CLASSES, BLOCK):
        column = start + tl.arange(0, BLOCK)
        share = tl.exp(tl.load(logits + column, column < CLASSES, 0.0) - highest) / exponentials
        target = smoothing / CLASSES + tl.where(column == label, 1 - smoothing, 0.0)
        tl.store(grad + column, tl.where(label >= 0, share - target, 0.0), column < CLASSES)


class ModelNew(torch.nn.Module):
    def __init__(self, smoothing):
        super().__init__()
        self.smoothing = smoothing

    def forward(self, logits, labels):
        (rows, classes), grad = logits.shape, torch.empty_like(logits)
        losses = logits.new_empty(rows)
        cross_entropy_kernel[(rows,)](logits, labels, losses, grad, self.smoothing, classes, 4096, num_warps=8)
        return losses, grad
