"""A thread finds each bar's first trade by bisection, then a warp reduces each bar."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
__global__ void edges_kernel(const int* times, int* edges, int count, int ticks, int bars, int duration) {
    const int edge = blockIdx.x * blockDim.x + threadIdx.x;
    if (edge >= count) return;
    const int* row = times + size_t(edge / (bars + 1)) * ticks;
    const int64_t opening = int64_t(edge % (bars + 1)) * duration;
    int low = 0, high = ticks;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (row[middle] < opening) low = middle + 1;
        else high = middle;
    }
    edges[edge] = low;
}

__global__ void bars_kernel(const int* edges, const int* prices, const int* sizes, const int* previous_close,
                            int* ohlc, int64_t* volumes, int count, int ticks, int bars) {
    const int bar = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (bar >= count) return;
    const int symbol = bar / bars, start = edges[bar + symbol], end = edges[bar + symbol + 1];
    prices += size_t(symbol) * ticks;
    sizes += size_t(symbol) * ticks;
    const int close = end > 0 ? prices[end - 1] : previous_close[symbol];
    int high = close, low = close;
    long long volume = 0;
    for (int tick = start + lane; tick < end; tick += 32) {
        high = max(high, prices[tick]);
        low = min(low, prices[tick]);
        volume += sizes[tick];
    }
    for (int step = 16; step; step >>= 1) {
        high = max(high, __shfl_xor_sync(0xffffffff, high, step));
        low = min(low, __shfl_xor_sync(0xffffffff, low, step));
        volume += __shfl_xor_sync(0xffffffff, volume, step);
    }
    if (lane) return;
    reinterpret_cast<int4*>(ohlc)[bar] = make_int4(end > start ? prices[start] : close, high, low, close);
    volumes[bar] = volume;
}

std::vector<torch::Tensor> make_bars(torch::Tensor times, torch::Tensor prices, torch::Tensor sizes,
                                     torch::Tensor previous_close, int64_t bars, int64_t duration) {
    const int symbols = times.size(0), ticks = times.size(1), count = symbols * bars, edge_count = count + symbols;
    auto edges = torch::empty({edge_count}, times.options());
    auto ohlc = torch::empty({symbols, bars, 4}, prices.options());
    auto volumes = torch::empty({symbols, bars}, sizes.options().dtype(torch::kInt64));
    edges_kernel<<<(edge_count + 255) / 256, 256>>>(times.data_ptr<int>(), edges.data_ptr<int>(), edge_count, ticks,
                                                    bars, duration);
    bars_kernel<<<(count + 7) / 8, 256>>>(edges.data_ptr<int>(), prices.data_ptr<int>(), sizes.data_ptr<int>(),
                                          previous_close.data_ptr<int>(), ohlc.data_ptr<int>(),
                                          volumes.data_ptr<int64_t>(), count, ticks, bars);
    return {ohlc, volumes};
}
"""
declaration = """
std::vector<torch::Tensor> make_bars(torch::Tensor times, torch::Tensor prices, torch::Tensor sizes,
                                     torch::Tensor previous_close, int64_t bars, int64_t duration);
"""
extension = load_inline(name="ohlc_bars", cpp_sources=declaration, cuda_sources=source, functions=["make_bars"])


class ModelNew(torch.nn.Module):
    def __init__(self, num_bars, duration):
        super().__init__()
        self.num_bars, self.duration = num_bars, duration

    def forward(self, times, prices, sizes, previous_close):
        return extension.make_bars(times, prices, sizes, previous_close, self.num_bars, self.duration)
