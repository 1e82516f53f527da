"""A warp for each edge, so that the two rows are read in whole lines."""

import cutlass
import torch
from cutlass import cute
from cutlass.cute.runtime import from_dlpack


@cute.kernel
def edge_dot_kernel(src: cute.Tensor, dst: cute.Tensor, a: cute.Tensor, b: cute.Tensor, out: cute.Tensor):
    edge, lane = cute.arch.block_idx()[0] * 8 + cute.arch.thread_idx()[0] // 32, cute.arch.lane_idx()
    if edge < cute.size(out):
        total = cutlass.Float32(0)
        for feature in range(lane, a.shape[1], 32):
            total += a[src[edge], feature] * b[dst[edge], feature]
        for step in cutlass.range_constexpr(5):
            total += cute.arch.shuffle_sync_bfly(total, 1 << step)
        if lane == 0:
            out[edge] = total


@cute.jit
def launch(src: cute.Tensor, dst: cute.Tensor, a: cute.Tensor, b: cute.Tensor, out: cute.Tensor):
    edge_dot_kernel(src, dst, a, b, out).launch(grid=(cute.ceil_div(cute.size(out), 8), 1, 1), block=(256, 1, 1))


class ModelNew(torch.nn.Module):
    compiled = None

    def forward(self, src_idx, dst_idx, src_feat, dst_feat):
        out = src_feat.new_empty(len(src_idx))
        tensors = [from_dlpack(each) for each in (src_idx, dst_idx, src_feat, dst_feat, out)]
        self.compiled = self.compiled or cute.compile(launch, *tensors)
        self.compiled(*tensors)
        return out
