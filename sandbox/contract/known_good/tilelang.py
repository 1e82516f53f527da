import tilelang
import tilelang.language as T
import torch


@tilelang.jit(out_idx=[1])
def square_plus_one(n, block=256):
    @T.prim_func
    def main(x: T.Tensor((n,), "float32"), out: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, block), threads=block) as b:
            for i in T.Parallel(block):
                out[b * block + i] = x[b * block + i] * x[b * block + i] + 1

    return main


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return square_plus_one(x.numel())(x)
