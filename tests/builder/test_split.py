import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_env.sandbox.builder import flags
from agent_env.sandbox.builder.cpp_text import Malformed
from agent_env.sandbox.builder.flags import NeedsStock
from agent_env.sandbox.builder.split import split
from agent_env.sandbox.contract.builds import BuildRequest
from tests.builder.sources import KERNEL, LAUNCH, host

FRAGMENTS = [
    KERNEL,
    host(),
    LAUNCH,
    *"{}()<>;\"'\n\\#",
    "<<<",
    ">>>",
    "/*",
    "*/",
    "//",
    'R"(',
    "template",
    "namespace ",
]
FRAGMENTS += ["__device__ ", "__constant__ float c", "#define A ", "#if 0\n", "struct S ", "operator", " = ", "extern "]


def test_each_half_gets_its_own_code_on_the_same_lines():
    source = f"#include <torch/extension.h>\n{KERNEL}// k<<<1, 1>>>() {{\n{host()}"
    halves = split(source)
    assert "torch" not in halves.device.text and "threadIdx" not in halves.host.text
    assert "__cudaPushCallConfiguration(blocks, 256) ? (void)0 : twice(" in halves.host.text
    assert halves.device.text.splitlines()[1] == source.splitlines()[1]
    assert halves.host.text.splitlines().index("    return out;") == source.splitlines().index("    return out;")


@pytest.mark.parametrize(
    "source",
    [
        KERNEL + host("twice(nullptr, nullptr, 0);"),
        "#ifdef __CUDACC__\n#endif\n",
        "#define MAKE(name) __global__ void name() {}\nMAKE(k)\n" + host(""),
    ],
)
def test_what_the_split_would_change_is_left_to_the_stock_build(source):
    with pytest.raises(NeedsStock):
        split(source)


@settings(max_examples=500)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join))
def test_any_text_is_split_with_its_lines_kept_or_is_refused(source):
    with contextlib.suppress(NeedsStock, Malformed):
        halves = split(source)
        assert halves.host.text.rstrip().count("\n") <= source.count("\n")
        assert halves.device.text.rstrip().count("\n") <= source.count("\n")


@pytest.mark.parametrize("flag", ["-fplugin=x.so", "`id`", "-wrapper sh", "-B/tmp", "@file"])
def test_a_flag_that_could_run_a_program_never_reaches_the_precompiler(flag):
    with pytest.raises(NeedsStock):
        flags.host_flags([flag])
    assert flags.header_variant([flag, "-O2"], "c++17") == ("-O3",)


TUNED = ("-O3", "-fopenmp", "-ffast-math", "-march=native", "-mavx2")


@pytest.mark.parametrize(
    ("sources", "variant"),
    [
        ({"cpp": "void f();", "cuda": "__global__ void k(float4* vec) {}"}, ("-O3",)),
        ({"cpp": "#include <immintrin.h>", "cuda": "void f() {}"}, ("-O3", "-ffast-math", "-march=native")),
        ({"cpp": "void f() {}"}, ("-O3", "-ffast-math", "-march=native")),
        ({"cpp": "#pragma omp simd"}, TUNED[:-1]),
        ({"cpp": "at::parallel_for"}, TUNED[:-1]),
        ({"cpp": '#include "own.h"', "cuda": "void f() {}", "include_paths": ("/usr/include",)}, TUNED),
    ],
)
def test_only_a_flag_that_can_make_a_difference_needs_a_new_header(sources, variant):
    main, _ = flags.flags_of_host_code(BuildRequest(cflags=TUNED, **sources))
    assert flags.header_variant(main, "c++20") == variant
