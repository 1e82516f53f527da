"""A warp for each pair. A lane keeps a few columns of the table in registers, one row behind the lane to its left."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
constexpr int COLUMNS = 4, WARPS = 4;

// The larger key has the higher score, then the lower row, then the lower column.
__device__ long long key_of(int score, int row, int column) {
    return (long long)score << 40 | (long long)(0xfffff - row) << 20 | (0xfffff - column);
}

// Gap scores start at zero: one that is not positive can never raise a cell of a local alignment.
__global__ void align_kernel(const unsigned char* queries, const unsigned char* targets, const int* query_lengths,
                             const int* target_lengths, const signed char* substitution, int2* edges, int* scores,
                             int* ends, int pairs, int max_rows, int max_columns, int letters, int open, int extend) {
    extern __shared__ int table[];
    for (int at = threadIdx.x; at < letters * letters; at += blockDim.x) table[at] = substitution[at];
    __syncthreads();
    const int pair = blockIdx.x * WARPS + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (pair >= pairs) return;
    const int rows = query_lengths[pair], columns = target_lengths[pair];
    queries += size_t(pair) * max_rows;
    targets += size_t(pair) * max_columns;
    // For each row, the cell and the horizontal gap with which the previous strip of columns ended.
    edges += size_t(pair) * max_rows;
    long long best = key_of(0, 0, 0);
    for (int strip = 0; strip < columns; strip += 32 * COLUMNS) {
        const int first = strip + lane * COLUMNS;
        int letter[COLUMNS], above[COLUMNS] = {}, vertical[COLUMNS] = {}, cell = 0, horizontal = 0, corner = 0;
#pragma unroll
        for (int c = 0; c < COLUMNS; c++) letter[c] = first + c < columns ? targets[first + c] : 0;
        for (int step = 0; step < rows + 31; step++) {
            const int row = step - lane;
            cell = __shfl_up_sync(0xffffffff, cell, 1);
            horizontal = __shfl_up_sync(0xffffffff, horizontal, 1);
            if (row < 0 || row >= rows) continue;
            if (lane == 0) {
                cell = strip ? edges[row].x : 0;
                horizontal = strip ? edges[row].y : 0;
            }
            const int* letter_scores = table + queries[row] * letters;
            int diagonal = corner;
            corner = cell;
#pragma unroll
            for (int c = 0; c < COLUMNS; c++) {
                horizontal = max(horizontal, cell - open) - extend;
                vertical[c] = max(vertical[c], above[c] - open) - extend;
                cell = max(max(diagonal + letter_scores[letter[c]], 0), max(horizontal, vertical[c]));
                diagonal = above[c];
                above[c] = cell;
                if (first + c < columns) best = max(best, key_of(cell, row, first + c));
            }
            if (lane == 31) edges[row].x = cell, edges[row].y = horizontal;
        }
        __syncwarp();
    }
    for (int step = 16; step; step >>= 1) best = max(best, __shfl_down_sync(0xffffffff, best, step));
    if (lane == 0) {
        scores[pair] = best >> 40;
        ends[2 * pair] = 0xfffff - (best >> 20 & 0xfffff);
        ends[2 * pair + 1] = 0xfffff - (best & 0xfffff);
    }
}

std::vector<torch::Tensor> smith_waterman(torch::Tensor queries, torch::Tensor targets, torch::Tensor query_lengths,
                                          torch::Tensor target_lengths, torch::Tensor substitution, int gap_open,
                                          int gap_extend) {
    const int pairs = queries.size(0), rows = queries.size(1), letters = substitution.size(0);
    auto edges = torch::empty({pairs, rows, 2}, query_lengths.options());
    auto scores = torch::empty({pairs}, query_lengths.options());
    auto ends = torch::empty({pairs, 2}, query_lengths.options());
    align_kernel<<<(pairs + WARPS - 1) / WARPS, 32 * WARPS, letters * letters * sizeof(int)>>>(
        queries.data_ptr<unsigned char>(), targets.data_ptr<unsigned char>(), query_lengths.data_ptr<int>(),
        target_lengths.data_ptr<int>(), substitution.data_ptr<signed char>(), (int2*)edges.data_ptr(),
        scores.data_ptr<int>(), ends.data_ptr<int>(), pairs, rows, targets.size(1), letters, gap_open, gap_extend);
    return {scores, ends};
}
"""
declaration = """
std::vector<torch::Tensor> smith_waterman(torch::Tensor queries, torch::Tensor targets, torch::Tensor query_lengths,
                                          torch::Tensor target_lengths, torch::Tensor substitution, int gap_open,
                                          int gap_extend);
"""
extension = load_inline(
    name="smith_waterman", cpp_sources=declaration, cuda_sources=source, functions=["smith_waterman"]
)


class ModelNew(torch.nn.Module):
    def __init__(self, gap_open, gap_extend):
        super().__init__()
        self.gaps = gap_open, gap_extend

    def forward(self, queries, targets, query_lengths, target_lengths, substitution):
        return tuple(
            extension.smith_waterman(queries, targets, query_lengths, target_lengths, substitution, *self.gaps)
        )
