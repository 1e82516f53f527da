"""A block for each stretch of a read. Its k-mers are hashed once, into shared memory, where each run looks them up."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
constexpr int STRETCH = 1024;
// Every 32-bit value can be a hash, so the mark of an unknown k-mer needs a wider type.
constexpr long long UNKNOWN = 1ll << 32;

__global__ void minimisers_kernel(const unsigned char* bases, int* out, int length, int runs, int stretches, int k,
                                  int window) {
    extern __shared__ long long hashes[];
    const size_t read = blockIdx.x / stretches;
    const int start = blockIdx.x % stretches * STRETCH, own_runs = min(STRETCH, runs - start);
    const int kmers = own_runs + window - 1, each = (kmers + blockDim.x - 1) / blockDim.x;
    const int first = threadIdx.x * each, end = min(first + each, kmers);
    bases += read * length + start;
    unsigned code = 0, reverse = 0;
    for (int at = first, known = 0; first < end && at < end + k - 1; at++) {
        const unsigned base = bases[at];
        known = base < 4 ? known + 1 : 0;
        code = (code << 2 | (base & 3)) & ((1u << 2 * k) - 1);
        reverse = reverse >> 2 | (~base & 3) << 2 * (k - 1);
        const unsigned hash = min(code, reverse) * 2654435761u + 1013904223u;
        if (at - k + 1 >= first) hashes[at - k + 1] = known >= k ? hash ^ hash >> 15 : UNKNOWN;
    }
    __syncthreads();
    for (int run = threadIdx.x; run < own_runs; run += blockDim.x) {
        long long least = UNKNOWN;
        int position = -1;
        for (int at = run; at < run + window; at++)
            if (hashes[at] < least) least = hashes[at], position = start + at;
        out[read * runs + start + run] = position;
    }
}

torch::Tensor kmer_minimisers(torch::Tensor bases, int k, int window) {
    const int reads = bases.size(0), length = bases.size(1), runs = length - k - window + 2;
    const int stretches = (runs + STRETCH - 1) / STRETCH;
    auto out = torch::empty({reads, runs}, bases.options().dtype(torch::kInt32));
    const size_t shared = (STRETCH + window - 1) * sizeof(long long);
    minimisers_kernel<<<reads * stretches, 128, shared>>>(bases.data_ptr<unsigned char>(), out.data_ptr<int>(), length,
                                                          runs, stretches, k, window);
    return out;
}
"""
declaration = "torch::Tensor kmer_minimisers(torch::Tensor bases, int k, int window);"
extension = load_inline(
    name="kmer_minimisers", cpp_sources=declaration, cuda_sources=source, functions=["kmer_minimisers"]
)


class ModelNew(torch.nn.Module):
    def __init__(self, k, window):
        super().__init__()
        self.k, self.window = k, window

    def forward(self, bases):
        return extension.kmer_minimisers(bases, self.k, self.window)
