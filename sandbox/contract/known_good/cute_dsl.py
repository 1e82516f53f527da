import torch
from cutlass import cute
from cutlass.cute.runtime import from_dlpack


@cute.kernel
def square_plus_one(x: cute.Tensor, out: cute.Tensor):
    i = cute.arch.block_idx()[0] * 256 + cute.arch.thread_idx()[0]
    if i < cute.size(x):
        out[i] = x[i] * x[i] + 1


@cute.jit
def launch(x: cute.Tensor, out: cute.Tensor):
    square_plus_one(x, out).launch(grid=(cute.ceil_div(cute.size(x), 256), 1, 1), block=(256, 1, 1))


class ModelNew(torch.nn.Module):
    compiled = None

    def forward(self, x):
        out = torch.empty_like(x)
        tensors = from_dlpack(x), from_dlpack(out)
        self.compiled = self.compiled or cute.compile(launch, *tensors)
        self.compiled(*tensors)
        return out
