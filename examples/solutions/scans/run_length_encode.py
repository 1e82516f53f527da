"""A block for each row, a tile at a time. The last symbol of a run writes it, placed by a count of earlier ends."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
constexpr int THREADS = 256, WARPS = THREADS / 32;

__global__ void encode_kernel(const int* symbols, int* run_symbols, int* run_lengths, int* counts, int length) {
    __shared__ unsigned warp_ends[WARPS];
    const size_t row = size_t(blockIdx.x) * length;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    int runs = 0, last_end = -1;
    for (int tile = 0; tile < length; tile += THREADS) {
        const int i = tile + threadIdx.x, symbol = i < length ? symbols[row + i] : 0;
        const bool is_end = i < length && (i == length - 1 || symbols[row + i + 1] != symbol);
        const unsigned ballot = __ballot_sync(0xffffffff, is_end);
        if (lane == 0) warp_ends[warp] = ballot;
        __syncthreads();
        for (int w = 0; w < WARPS; w++) {
            const unsigned ends = warp_ends[w];
            const int top = tile + 32 * w + 31;
            if (w == warp && is_end) {
                const unsigned earlier = ends & ((1u << lane) - 1);
                const size_t at = row + runs + __popc(earlier);
                run_symbols[at] = symbol;
                run_lengths[at] = i - (earlier ? top - __clz(earlier) : last_end);
            }
            runs += __popc(ends);
            if (ends) last_end = top - __clz(ends);
        }
        __syncthreads();
    }
    for (int i = runs + threadIdx.x; i < length; i += THREADS) run_symbols[row + i] = run_lengths[row + i] = 0;
    if (threadIdx.x == 0) counts[blockIdx.x] = runs;
}

std::vector<torch::Tensor> run_length_encode(torch::Tensor symbols) {
    auto run_symbols = torch::empty_like(symbols), run_lengths = torch::empty_like(symbols);
    auto counts = torch::empty({symbols.size(0)}, symbols.options());
    encode_kernel<<<symbols.size(0), THREADS>>>(symbols.data_ptr<int>(), run_symbols.data_ptr<int>(),
                                                run_lengths.data_ptr<int>(), counts.data_ptr<int>(), symbols.size(1));
    return {run_symbols, run_lengths, counts};
}
"""
declaration = "std::vector<torch::Tensor> run_length_encode(torch::Tensor symbols);"
extension = load_inline(
    name="run_length_encode", cpp_sources=declaration, cuda_sources=source, functions=["run_length_encode"]
)


class ModelNew(torch.nn.Module):
    def forward(self, symbols):
        return extension.run_length_encode(symbols)
