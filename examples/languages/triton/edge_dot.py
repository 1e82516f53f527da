"""A tile of edges for each program, whose size the autotuner picks."""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"EDGES": 8}), triton.Config({"EDGES": 32}, num_warps=8)], key=["edges", "width"])
@triton.jit
def edge_dot_kernel(src, dst, a, b, out, edges, width, WIDTH: tl.constexpr, EDGES: tl.constexpr):
    edge, feature = tl.program_id(0) * EDGES + tl.arange(0, EDGES), tl.arange(0, WIDTH)[None, :]
    inside = (edge < edges)[:, None] & (feature < width)
    left = tl.load(a + tl.load(src + edge, edge < edges, 0)[:, None] * width + feature, inside, 0.0)
    right = tl.load(b + tl.load(dst + edge, edge < edges, 0)[:, None] * width + feature, inside, 0.0)
    tl.store(out + edge, tl.sum(left * right, 1), edge < edges)


class ModelNew(torch.nn.Module):
    def forward(self, src_idx, dst_idx, src_feat, dst_feat):
        edges, width = len(src_idx), src_feat.shape[1]
        out = src_feat.new_empty(edges)
        edge_dot_kernel[lambda config: (triton.cdiv(edges, config["EDGES"]),)](
            src_idx, dst_idx, src_feat, dst_feat, out, edges, width, triton.next_power_of_2(width)
        )
        return out
