"""A tile of edges for each block, whose products are reduced in registers."""

import tilelang
import tilelang.language as T
import torch


@tilelang.jit(out_idx=[4])
def edge_dot(edges, sources, targets, width, padded, tile=16):
    @T.prim_func
    def main(
        src: T.Tensor((edges,), "int32"),
        dst: T.Tensor((edges,), "int32"),
        a: T.Tensor((sources, width), "float32"),
        b: T.Tensor((targets, width), "float32"),
        out: T.Tensor((edges,), "float32"),
    ):
        with T.Kernel(T.ceildiv(edges, tile), threads=128) as block:
            products, sums = T.alloc_fragment((tile, padded), "float32"), T.alloc_fragment((tile,), "float32")
            T.clear(products)
            for row, feature in T.Parallel(tile, padded):
                edge = block * tile + row
                if edge < edges and feature < width:
                    products[row, feature] = a[src[edge], feature] * b[dst[edge], feature]
            T.reduce_sum(products, sums, dim=1)
            T.copy(sums, out[block * tile])

    return main


class ModelNew(torch.nn.Module):
    def forward(self, src_idx, dst_idx, src_feat, dst_feat):
        width = src_feat.shape[1]
        kernel = edge_dot(len(src_idx), len(src_feat), len(dst_feat), width, tilelang.next_power_of_2(width))
        return kernel(src_idx, dst_idx, src_feat, dst_feat)
