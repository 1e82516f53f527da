// What nvcc gives the host code of a CUDA source and g++ doesn't.
#pragma once
#include <cuda.h>
#include <cuda_runtime.h>
#include <math.h>
#include <stdlib.h>

#undef __launch_bounds__
#define __launch_bounds__(...)

extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t = 0);

// The same overloads as CUDA's, so that the same calls are ambiguous.
#define AGENT_ENV_PAIR(Result, A, B)                                                                \
    inline Result min(A a, B b) { return (Result)a < (Result)b || b != b ? (Result)a : (Result)b; } \
    inline Result max(A a, B b) { return (Result)a > (Result)b || b != b ? (Result)a : (Result)b; }
#define AGENT_ENV_PAIRS(Narrow, Wide) \
    AGENT_ENV_PAIR(Narrow, Narrow, Narrow) AGENT_ENV_PAIR(Wide, Wide, Wide) \
    AGENT_ENV_PAIR(Wide, Narrow, Wide) AGENT_ENV_PAIR(Wide, Wide, Narrow)
AGENT_ENV_PAIRS(int, unsigned)
AGENT_ENV_PAIRS(long, unsigned long)
AGENT_ENV_PAIRS(long long, unsigned long long)
AGENT_ENV_PAIRS(float, double)

// cuda_runtime.h declares these overloads for nvcc alone.
template <class T>
cudaError_t cudaMemcpyToSymbol(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                               cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
    return ::cudaMemcpyToSymbol((const void*)&symbol, from, bytes, offset, kind);
}
template <class T>
cudaError_t cudaMemcpyToSymbolAsync(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                                    cudaMemcpyKind kind = cudaMemcpyHostToDevice, cudaStream_t stream = 0) {
    return ::cudaMemcpyToSymbolAsync((const void*)&symbol, from, bytes, offset, kind, stream);
}
template <class T>
cudaError_t cudaMemcpyFromSymbol(void* to, const T& symbol, size_t bytes, size_t offset = 0,
                                 cudaMemcpyKind kind = cudaMemcpyDeviceToHost) {
    return ::cudaMemcpyFromSymbol(to, (const void*)&symbol, bytes, offset, kind);
}
template <class T>
cudaError_t cudaMemcpyFromSymbolAsync(void* to, const T& symbol, size_t bytes, size_t offset = 0,
                                      cudaMemcpyKind kind = cudaMemcpyDeviceToHost, cudaStream_t stream = 0) {
    return ::cudaMemcpyFromSymbolAsync(to, (const void*)&symbol, bytes, offset, kind, stream);
}
template <class T> cudaError_t cudaGetSymbolAddress(void** address, const T& symbol) {
    return ::cudaGetSymbolAddress(address, (const void*)&symbol);
}
template <class T> cudaError_t cudaFuncSetAttribute(T* kernel, cudaFuncAttribute attribute, int value) {
    return ::cudaFuncSetAttribute((const void*)kernel, attribute, value);
}
template <class T> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, T* kernel) {
    return ::cudaFuncGetAttributes(attributes, (const void*)kernel);
}
template <class T> cudaError_t cudaFuncSetCacheConfig(T* kernel, cudaFuncCache config) {
    return ::cudaFuncSetCacheConfig((const void*)kernel, config);
}

// Torch declares this for nvcc alone.
namespace torch::headeronly {
template <typename T> struct RestrictPtrTraits { typedef T* __restrict__ PtrType; };
}
namespace at { using torch::headeronly::RestrictPtrTraits; }
