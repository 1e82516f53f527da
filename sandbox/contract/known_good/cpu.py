import torch
from torch.utils.cpp_extension import load_inline

source = r"""
torch::Tensor run(torch::Tensor x) {
    auto out = torch::empty_like(x);
    const float* in = x.data_ptr<float>();
    float* o = out.data_ptr<float>();
    for (int64_t i = 0, n = x.numel(); i < n; ++i) o[i] = in[i] * in[i] + 1;
    return out;
}
"""
ext = load_inline(name="known_good", cpp_sources=source, functions=["run"])


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return ext.run(x)
