"""CUDA sources in the styles that models write. Each `run` doubles a float tensor."""

DECLARATION = "torch::Tensor run(torch::Tensor x);"
INDEX = "const int i = blockIdx.x * blockDim.x + threadIdx.x; if (i >= n) return;"
KERNEL = f"__global__ void twice(const float* x, float* out, int n) {{ {INDEX} out[i] = 2 * x[i]; }}\n"
POINTERS = "x.data_ptr<float>(), out.data_ptr<float>(), n"
LAUNCH = f"twice<<<blocks, 256>>>({POINTERS});"


def host(statements=LAUNCH):
    return f"""
torch::Tensor run(torch::Tensor x) {{
    auto out = torch::empty_like(x);
    const int n = x.numel(), blocks = (n + 255) / 256;
    {statements}
    return out;
}}
"""


def submission(cuda, cpp=DECLARATION, functions=("run",), **options):
    options |= {"cpp_sources": cpp, "cuda_sources": cuda, "functions": functions and list(functions)}
    return f"""
import torch
from torch.utils.cpp_extension import load_inline
ext = load_inline(name="fused_ops", **{options!r})

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return ext.run(x)
"""


FAST = {
    "empty flags and lists of sources": submission(
        ["#include <torch/extension.h>\n#include <cuda_runtime.h>", KERNEL, host()],
        [DECLARATION],
        extra_cflags=[""],
        extra_ldflags=[""],
        extra_cuda_cflags=["-O3", "--use_fast_math"],
        verbose=True,
    ),
    "its own module": submission(
        f"#include <torch/extension.h>\n{KERNEL}{host()}"
        'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run, "doubles", py::arg("x")); }',
        cpp="",
        functions=None,
    ),
    "templates and dispatch": submission(
        f"""
namespace {{
template <typename T> __device__ __forceinline__ T scaled(T value, int by) {{ return value * T(by); }}
template <typename T, int BY> __global__ void __launch_bounds__(256) twice(const T* __restrict__ x, T* out, int n) {{
    {INDEX} out[i] = scaled(x[i], BY);
}}
}}"""
        + host("""AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "twice", ([&] {
        twice<scalar_t, 2><<<blocks, 256>>>(x.data_ptr<scalar_t>(), out.data_ptr<scalar_t>(), n);
    }));""")
    ),
    "cub, constants and shared helpers": submission(
        f"""
#include <cub/block/block_reduce.cuh>
__constant__ float factor[1];
struct Shape {{ int n; }};
__host__ __device__ int half_of(int value) {{ return value / 2; }}
__global__ void twice(const float* x, float* out, Shape shape) {{
    __shared__ cub::BlockReduce<float, 256>::TempStorage room;
    __shared__ float two;
    const float total = cub::BlockReduce<float, 256>(room).Sum(factor[0]);
    if (threadIdx.x == 0) two = fminf(total / half_of(512), FLT_MAX);
    __syncthreads();
    const int n = min(shape.n, INT_MAX); {INDEX} out[i] = two * x[i];
}}"""
        + host("""const float two = half_of(4);
    cudaMemcpyToSymbol(factor, &two, sizeof two);
    twice<<<max(blocks, 1), 256>>>(x.data_ptr<float>(), out.data_ptr<float>(), Shape{n});""")
    ),
    "guards, streams and a launch in a macro": submission(
        "#include <c10/cuda/CUDAGuard.h>\n#include <c10/cuda/CUDAException.h>\n"
        f"#define LAUNCH(k) k<<<blocks, 256, 0, c10::cuda::getCurrentCUDAStream()>>>({POINTERS})\n{KERNEL}"
        + host("const c10::cuda::CUDAGuard guard(x.device()); LAUNCH(twice); C10_CUDA_KERNEL_LAUNCH_CHECK();")
    ),
    "operators, shared memory at file scope and std::max": submission(
        f"""
extern __shared__ float room[];
__host__ __device__ inline float2 operator*(float2 a, float b) {{ return {{a.x * b, a.y * b}}; }}
__global__ void twice(const float* x, float* out, int n, float2 by) {{
    {INDEX} room[threadIdx.x] = std::max({{by.x, by.y, 0.f}}); out[i] = x[i] * room[threadIdx.x];
}}"""
        + host(f"size_t room = 1024; twice<<<blocks, 256, room>>>({POINTERS}, make_float2(1, 0) * 2.f);"),
    ),
    "flags that follow the device": submission(KERNEL + host()).replace(
        '"fused_ops",', '"fused_ops", extra_cuda_cflags=["-arch=sm_%d%d" % torch.cuda.get_device_capability()],'
    ),
    "an accessor": submission(
        "__global__ void twice(torch::PackedTensorAccessor32<float, 1, torch::RestrictPtrTraits> x, float* out, int n)"
        f"{{ {INDEX} out[i] = 2 * x[i]; }}"
        + host("""auto flat = x.view(-1);
    twice<<<blocks, 256>>>(flat.packed_accessor32<float, 1, torch::RestrictPtrTraits>(), out.data_ptr<float>(), n);""")
    ),
}


def _with_cublas(kernel, first, factor):
    scale = "cublasSscal(at::cuda::getCurrentCUDABlasHandle(), n, &factor, out.data_ptr<float>(), 1);"
    source = f"#include <ATen/cuda/CUDAContext.h>\n#include <cublas_v2.h>\n{kernel}"
    return submission(source + host(f"{first} const float factor = {factor}; {scale}"), extra_ldflags=["-lcublas"])


CUBLAS, ONLY_CUBLAS = _with_cublas(KERNEL, LAUNCH, 1), _with_cublas("", "out.copy_(x);", 2)

# name: (the submission, what its feedback says)
FAILING = {
    "a missing include": (submission(KERNEL + host(f"{LAUNCH} C10_CUDA_KERNEL_LAUNCH_CHECK();")), "C10_CUDA_KERNEL"),
    "a missing header": (submission(f"#include <no_such.h>\n{KERNEL}{host()}"), "no_such.h"),
    "an open brace": (submission(KERNEL.replace("}", "") + host()), "never closed"),
    "too few arguments": (submission(KERNEL + host("twice<<<blocks, 256>>>(x.data_ptr<float>());")), "too few"),
    "two modules": (
        submission(f"#include <torch/extension.h>\n{KERNEL}{host()}PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{}}"),
        "multiple definition",
    ),
    "a declaration that differs": (
        submission(KERNEL + host(), cpp="torch::Tensor run(const torch::Tensor& x);"),
        "never defined",
    ),
}

NEEDS_STOCK = submission(
    "#include <thrust/execution_policy.h>\n#include <thrust/transform.h>\n"
    + host("""const float* in = x.data_ptr<float>();
    thrust::transform(thrust::device, in, in + n, in, out.data_ptr<float>(), thrust::plus<float>());""")
)

# Stock builds each of these, and the split makes a compiler complain. name: (cpp_sources, cuda_sources)
NOT_THE_SUBMISSIONS_ERROR = {
    "an autograd function": ("struct A : public torch::autograd::Function<A> {};", ""),
    "a name from a namespace in use": ("", "using namespace at;\n__global__ void k(int n, Half* x) {}"),
    "a type from a device header": (
        "",
        "#include <cuda/std/complex>\n__global__ void k(cuda::std::complex<float>* x) {}",
    ),
    "a c10 macro in a struct": (
        "",
        "#include <c10/cuda/CUDAException.h>\nstruct Room { float* p; Room() { C10_CUDA_CHECK(cudaMalloc(&p, 4)); } };",
    ),
    "a macro before a template's name": (
        "",
        "#define BOUNDS(n) __launch_bounds__(n)\ntemplate <int N> __global__ void BOUNDS(N) k() {}\n"
        "void f() { k<32><<<1, 1>>>(); }",
    ),
}
