"""Ranks the boxes by counting, writes who suppresses whom as bits, then settles 32 boxes at a time."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
// A warp for each box.
__global__ void rank_kernel(const float* scores, int* order, int count) {
    const int box = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (box >= count) return;
    scores += size_t(blockIdx.y) * count;
    const float own = scores[box];
    int rank = 0;
    for (int other = lane; other < count; other += 32)
        rank += scores[other] > own || (scores[other] == own && other < box);
    for (int step = 16; step; step >>= 1) rank += __shfl_down_sync(0xffffffff, rank, step);
    if (lane == 0) order[size_t(blockIdx.y) * count + rank] = box;
}

__device__ int area(int4 box) { return (box.z - box.x) * (box.w - box.y); }

// Bit j of masks[image][i][word] says that the box of rank i suppresses that of rank 32 * word + j.
__global__ void mask_kernel(const int4* boxes, const int* classes, const int* order, unsigned* masks, int count,
                            int words) {
    __shared__ int4 later_boxes[32];
    __shared__ int later_classes[32];
    const int word = blockIdx.y, rank = blockIdx.x * blockDim.x + threadIdx.x;
    if (blockIdx.x * blockDim.x / 32 > word) return;
    const size_t image = size_t(blockIdx.z) * count;
    const int present = min(32, count - 32 * word);
    if (threadIdx.x < present) {
        const size_t at = image + order[image + 32 * word + threadIdx.x];
        later_boxes[threadIdx.x] = boxes[at];
        later_classes[threadIdx.x] = classes[at];
    }
    __syncthreads();
    if (rank >= count) return;
    const size_t at = image + order[image + rank];
    const int4 a = boxes[at];
    const int own_class = classes[at];
    unsigned bits = 0;
    for (int j = max(0, rank + 1 - 32 * word); j < present; j++) {
        const int4 b = later_boxes[j];
        const int overlap = max(0, min(a.z, b.z) - max(a.x, b.x)) * max(0, min(a.w, b.w) - max(a.y, b.y));
        if (later_classes[j] == own_class && 3 * overlap > area(a) + area(b)) bits |= 1u << j;
    }
    masks[(image + rank) * words + word] = bits;
}

// A block for each image. Every warp settles the current word for itself, which saves a barrier.
__global__ void sweep_kernel(const unsigned* masks, const int* order, bool* kept, int count, int words) {
    extern __shared__ unsigned removed[];
    const size_t image = size_t(blockIdx.x) * count;
    const int lane = threadIdx.x % 32;
    for (int word = threadIdx.x; word < words; word += blockDim.x) removed[word] = 0;
    for (int word = 0; word < words; word++) {
        __syncthreads();
        const int present = min(32, count - 32 * word);
        const unsigned* rows = masks + (image + 32 * word) * words;
        const unsigned own = lane < present ? rows[lane * words + word] : 0;
        unsigned gone = removed[word];
        for (int j = 0; j < present; j++) {
            const unsigned victims = __shfl_sync(0xffffffff, own, j);
            if (!(gone >> j & 1)) gone |= victims;
        }
        if (threadIdx.x < present) kept[image + order[image + 32 * word + lane]] = !(gone >> lane & 1);
        for (int later = word + 1 + threadIdx.x; later < words; later += blockDim.x) {
            unsigned bits = removed[later];
            for (int j = 0; j < present; j++) bits |= gone >> j & 1 ? 0 : rows[j * words + later];
            removed[later] = bits;
        }
    }
}

torch::Tensor box_suppression(torch::Tensor boxes, torch::Tensor scores, torch::Tensor classes) {
    const int batch = scores.size(0), count = scores.size(1), words = (count + 31) / 32;
    auto order = torch::empty({batch, count}, classes.options());
    auto masks = torch::empty({batch, count, words}, classes.options());
    auto kept = torch::empty({batch, count}, classes.options().dtype(torch::kBool));
    const dim3 rank_grid((count + 7) / 8, batch), mask_grid((count + 127) / 128, words, batch);
    rank_kernel<<<rank_grid, 256>>>(scores.data_ptr<float>(), order.data_ptr<int>(), count);
    mask_kernel<<<mask_grid, 128>>>((const int4*)boxes.data_ptr(), classes.data_ptr<int>(), order.data_ptr<int>(),
                                    (unsigned*)masks.data_ptr(), count, words);
    sweep_kernel<<<batch, 128, words * sizeof(unsigned)>>>((const unsigned*)masks.data_ptr(), order.data_ptr<int>(),
                                                           kept.data_ptr<bool>(), count, words);
    return kept;
}
"""
declaration = "torch::Tensor box_suppression(torch::Tensor boxes, torch::Tensor scores, torch::Tensor classes);"
extension = load_inline(
    name="box_suppression", cpp_sources=declaration, cuda_sources=source, functions=["box_suppression"]
)


class ModelNew(torch.nn.Module):
    def forward(self, boxes, scores, classes):
        return extension.box_suppression(boxes, scores, classes)
