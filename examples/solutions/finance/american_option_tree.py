"""A warp for each option, with its payoffs and two levels of its tree in shared memory."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
__global__ void tree_kernel(const float* spot, const float* strike, const float* expiry, const float* volatility,
                            const bool* is_call, float* out, int n, float rate, float dividend) {
    extern __shared__ float payoff[];
    float* later = payoff + 2 * n + 1;
    float* sooner = later + n + 1;
    const int option = blockIdx.x, lane = threadIdx.x;
    const float dt = expiry[option] / n, move = volatility[option] * sqrtf(dt);
    // The rounding of these factors is compounded at every step, so it is kept to one rounding each.
    const double up = exp(double(move)), down = 1 / up, discount = exp(-double(rate) * dt);
    const double chance = (exp((double(rate) - dividend) * dt) - down) / (up - down);
    const float rise = discount * chance, fall = discount * (1 - chance), sign = is_call[option] ? 1 : -1;
    for (int i = lane; i <= 2 * n; i += 32)
        payoff[i] = fmaxf(sign * (spot[option] * expf((i - n) * move) - strike[option]), 0.0f);
    __syncwarp();
    for (int i = lane; i <= n; i += 32) later[i] = payoff[2 * i];
    __syncwarp();
    for (int back = 1; back <= n; ++back) {
        for (int i = lane; i <= n - back; i += 32)
            sooner[i] = fmaxf(fall * later[i] + rise * later[i + 1], payoff[back + 2 * i]);
        __syncwarp();
        float* spent = later;
        later = sooner;
        sooner = spent;
    }
    if (lane == 0) out[option] = later[0];
}

torch::Tensor price(torch::Tensor spot, torch::Tensor strike, torch::Tensor expiry, torch::Tensor volatility,
                    torch::Tensor is_call, int64_t n, double rate, double dividend) {
    const int options = spot.numel();
    auto out = torch::empty_like(spot);
    tree_kernel<<<options, 32, (4 * n + 3) * sizeof(float)>>>(
        spot.data_ptr<float>(), strike.data_ptr<float>(), expiry.data_ptr<float>(), volatility.data_ptr<float>(),
        is_call.data_ptr<bool>(), out.data_ptr<float>(), n, rate, dividend);
    return out;
}
"""
declaration = """
torch::Tensor price(torch::Tensor spot, torch::Tensor strike, torch::Tensor expiry, torch::Tensor volatility,
                    torch::Tensor is_call, int64_t n, double rate, double dividend);
"""
extension = load_inline(name="american_option_tree", cpp_sources=declaration, cuda_sources=source, functions=["price"])


class ModelNew(torch.nn.Module):
    def __init__(self, num_steps, rate, dividend):
        super().__init__()
        self.settings = (num_steps, rate, dividend)

    def forward(self, spot, strike, expiry, volatility, is_call):
        return extension.price(spot, strike, expiry, volatility, is_call, *self.settings)
