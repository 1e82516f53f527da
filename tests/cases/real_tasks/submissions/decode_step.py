import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cmath>
#include <algorithm>
torch::Tensor run(torch::Tensor query, torch::Tensor key, torch::Tensor value, torch::Tensor keys, torch::Tensor values, torch::Tensor position) {
    const int64_t batch = keys.size(0), slots = keys.size(1), width = keys.size(2);
    auto out = torch::zeros_like(query);
    for (int64_t b = 0; b < batch; ++b) {
        const int64_t last = position.data_ptr<int64_t>()[b];
        const float* q = query.data_ptr<float>() + b * width;
        float* k = keys.data_ptr<float>() + b * slots * width;
        float* v = values.data_ptr<float>() + b * slots * width;
        float* o = out.data_ptr<float>() + b * width;
        for (int64_t i = 0; i < width; ++i) k[last * width + i] = key.data_ptr<float>()[b * width + i];
        for (int64_t i = 0; i < width; ++i) v[last * width + i] = value.data_ptr<float>()[b * width + i];
        float peak = -INFINITY, total = 0;
        for (int64_t slot = 0; slot <= last; ++slot) {
            float dot = 0;
            for (int64_t i = 0; i < width; ++i) dot += q[i] * k[slot * width + i];
            const float score = dot / std::sqrt(float(width)), new_peak = std::max(peak, score);
            const float fade = std::exp(peak - new_peak), weight = std::exp(score - new_peak);
            total = total * fade + weight;
            for (int64_t i = 0; i < width; ++i) o[i] = o[i] * fade + weight * v[slot * width + i];
            peak = new_peak;
        }
        for (int64_t i = 0; i < width; ++i) o[i] /= total;
    }
    return out;
}
"""
ext = load_inline(name="k", cpp_sources=source, functions=["run"], extra_cflags=["-O2"])


class ModelNew(nn.Module):
    def forward(self, query, key, value, state):
        return ext.run(query, key, value, state["cache"]["keys"], state["cache"]["values"], state["position"])
