"""Answers in the three sections of slime-kernel-agent's backend `cuda_agent`, for a task that adds 1."""

KERNEL = """#include <cuda_runtime.h>
__global__ void shift_kernel(float* out, const float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = x[i] + 1;
}
extern "C" void launch(float* out, const float* x, int n) { shift_kernel<<<(n + 255) / 256, 256>>>(out, x, n); }"""
DECLARATION = 'extern "C" void launch(float* out, const float* x, int n);'
LOOP = "void launch(float* out, const float* x, int n) { for (int i = 0; i < n; i++) out[i] = x[i] + 1; }"


def three_sections(device):
    return f"""### CUDA_KERNELS
```cpp
{KERNEL if device == "cuda" else ""}
```

### APPLY_BINDINGS
```cpp
#include <torch/types.h>
#include <torch/csrc/utils/pybind.h>
#include "../binding_registry.h"
{DECLARATION if device == "cuda" else LOOP}
torch::Tensor shift(torch::Tensor x) {{
    auto out = torch::empty_like(x);
    launch(out.data_ptr<float>(), x.data_ptr<float>(), x.numel());
    return out;
}}
void register_shift(pybind11::module& m) {{ m.def("shift", &shift, "Adds '''1'''.\\n", py::arg("x")); }}
REGISTER_BINDING(shift, register_shift);
```

### MODEL_NEW
```python
from __future__ import annotations
import torch
import cuda_extension

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return cuda_extension.shift(x)
```"""
