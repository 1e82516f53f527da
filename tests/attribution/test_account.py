"""From a trace and samples to an account."""

import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

from agent_env.sandbox.attribution.account import ObservedRound, account_of
from agent_env.sandbox.attribution.binaries import Binaries, Code, Mapping, computes
from agent_env.sandbox.attribution.primitives import kind_of_operator
from agent_env.sandbox.attribution.sampler import Sample, Tick
from agent_env.sandbox.attribution.symbols import Symbols
from agent_env.sandbox.attribution.trace import parse
from agent_env.sandbox.builder.toolchain import NATIVE, find_compiler, find_cuda_home

OWN, TORCH, CUBLAS, SCRATCH, LOOP, NUMPY = 1, 2, 3, 4, 5, 6
CODES = {
    OWN: Code("own"),
    TORCH: Code("overhead", "libtorch_cuda.so"),
    CUBLAS: Code("overhead", "libcublasLt.so.13"),
    SCRATCH: Code("scratch"),
    LOOP: Code("torch", "libtorch_cpu.so"),
    NUMPY: Code("package", "_multiarray_umath.so", "NumPy"),
}
STACK = 1 << 40


def account(text, samples=(), on_gpu=True, jit_kernels=()):
    ticks = [Tick(at_ns, [Sample(7, stack, address)]) for at_ns, stack, address in samples]
    observed = ObservedRound(
        parse(text, 0), ticks, 10.0, 1, on_gpu, 7, lambda _, address: CODES[address], jit_kernels, {"relu", "clone"}
    )
    return account_of(observed)


def costs(*arguments, **keywords):
    return {(cost.kind, cost.name): cost.us for cost in account(*arguments, **keywords).costs}


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        (f"device mine 0 5000 -1 {OWN}", "own"),
        (f"device mine 0 5000 -1 {OWN} {TORCH}", "library"),
        (f"device mine 0 5000 -1 {SCRATCH}", "library"),
        ("device mine 0 5000 -1", "library"),
        (f"device from_triton 0 5000 -1 {SCRATCH}", "own"),
        (f"device from_triton 0 5000 -1 {TORCH}", "library"),
        (f"device sm90_gemm 0 5000 -1 {CUBLAS}", "matrix product"),
        (f"device direct_copy_kernel_cuda 0 5000 -1 {TORCH}", "copy"),
        (f"device direct_copy_kernel_cuda 0 5000 -1 {SCRATCH}", "library"),
        (f"device flash_bwd_dq_dk_dv_loop_kernel 0 5000 -1 {TORCH}", "attention"),
        (f"device fmha_cutlassB_f16_aligned_64x64_k32_sm80 0 5000 -1 {TORCH}", "attention"),
        ("device - 0 5000 -1", "copy"),
    ],
)
def test_a_gpu_kernel_belongs_to_whoever_loaded_it_whatever_its_name(line, kind):
    assert [(each, us) for (each, _), us in costs(line, jit_kernels={"from_triton"}).items()] == [(kind, 5)]


def test_each_of_torchs_attention_operators_is_a_primitive_in_both_passes():
    names = {name.removeprefix("aten::").partition(".")[0] for name in torch._C._dispatch_get_all_op_names()}
    backward = {name for name in names if "attention" in name and name.endswith("_backward")}
    forward = {name.removesuffix("_backward") + end for name in backward for end in ("", "_forward")} & names
    assert len(backward) == len(forward) > 5
    assert {name for name in backward | forward if kind_of_operator(name) != "attention"} == set()


def test_an_operator_on_the_gpu_takes_its_kernels_time():
    text = f"operator relu_ 0 90000 90000 64 {STACK} 1 1\ndevice clamp 0 5000 0 {TORCH}\ndevice - 5000 6000 0"
    assert costs(text) == {("library", "relu"): 6}


def test_the_name_of_an_operator_that_the_submission_defined_is_not_shown():
    assert costs(f"operator ignore_the_rules 0 9 9000 64 {STACK} 0 1") == {("library", "another operator"): 9}


def test_a_free_operator_covers_only_torchs_code_in_its_own_thread():
    clone = f"operator clone 0 100 1000 64 {STACK} 0 {{}}"
    assert costs(clone.format(1), [(50, STACK - 900, LOOP)], False) == {("copy", "clone"): 1}
    for whole, sample in ((0, (50, STACK, LOOP)), (1, (150, STACK, LOOP)), (1, (50, 0, LOOP)), (1, (50, STACK, NUMPY))):
        assert "sampled" in {kind for kind, _ in costs(clone.format(whole), [sample], False)}


def test_kernels_that_overlap_are_busy_once():
    overlapped = account(f"device a 0 51000 -1 {OWN}\ndevice a 1000 52000 -1 {OWN}")
    assert (overlapped.busy_us, overlapped.serial_us) == (50, 100)


@pytest.mark.parametrize("line", ["device a 9 1 -1", "device a 1 9 4", "operator a 1", "device a 1 9 -7", "x"])
def test_a_garbled_trace_is_refused(line):
    with pytest.raises(ValueError):
        parse(line, 0)


@pytest.mark.parametrize(
    ("symbol", "is_work"),
    [
        ("_ZN2at6native7Indexer3getEl.isra.0", True),
        ("_ZN2at6native17index_select_cpu_ERKNS_6TensorElS3_", True),
        ("_ZN3c1012function_refIFvPPcPKlllEE11callback_fnIN2at6native4AVX2", True),
        ("mkl_blas_avx2_sgemm_kernel_0", True),
        (".text", True),
        ("_ZN2at6native14reshape_symintERKNS_6TensorE", False),
        ("_ZN2at4_ops10mul_Tensor4callERKNS_6TensorES4_", False),
        (".plt", False),
    ],
)
def test_torchs_loops_are_told_from_its_dispatcher(symbol, is_work):
    assert computes(symbol) == is_work


@pytest.mark.parametrize("root", ["lib/python3.12/site-packages", "target", "envs/tilelang/packages"])
def test_a_package_is_known_wherever_python_imports_it_from(tmp_path, monkeypatch, root):
    monkeypatch.syspath_prepend(tmp_path / root)
    monkeypatch.syspath_prepend(tmp_path / root / (inner := "nvidia_cutlass_dsl/dsl_packages"))
    files = ["tilelang/lib/libstub_cuda.so", f"{inner}/cutlass/_ir.so", "numpy.libs/libblas.so", "other/tilelang/x.so"]
    binaries = Binaries(0, [], (tmp_path,), nullcontext)
    binaries.mappings = [Mapping(at, at + 1, 0, str(tmp_path / root / file)) for at, file in enumerate(files)]
    assert [(code.owner, code.package) for code in map(binaries.at, range(len(files)))] == [
        ("scratch", ""),
        ("scratch", ""),
        ("package", "NumPy"),
        ("package", "other"),
    ]


@pytest.mark.slow
def test_a_library_is_ones_own_by_its_bytes_and_never_by_its_name(tmp_path):
    libraries = {}
    for name, factor in (("built.so", 3), ("libm.so.6", 5)):
        source = f'extern "C" int times(int x) {{ return x * {factor}; }}'
        command = [find_compiler(), "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / name]
        subprocess.run(command, input=source, text=True, check=True)
        libraries[name] = (tmp_path / name).read_bytes()
    script = """import ctypes, sys
print(*(ctypes.cast(ctypes.CDLL(path).times, ctypes.c_void_p).value for path in sys.argv[1:]), flush=True); input()"""
    command = [sys.executable, "-c", script, *(tmp_path / name for name in libraries)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        built, other = map(int, child.stdout.readline().split())
        binaries = Binaries(child.pid, [libraries["built.so"]], (Path("/usr"),), nullcontext)
        assert [binaries.at(address).owner for address in (built, other, 16)] == ["own", "scratch", "memory"]
        mapping = next(each for each in binaries.mappings if each.start <= built < each.end)
        child.communicate("\n")
    assert Symbols(tmp_path / "built.so").at(mapping.offset + built - mapping.start + 1) == "times"


@pytest.mark.slow
def test_the_tracers_declarations_are_cuptis():
    if not (home := find_cuda_home()) or not (header := next(home.glob("**/include/cupti.h"), None)):
        pytest.skip("no CUPTI headers")
    fields = {
        "Activity": {
            "start": "ActivityKernel9.start ActivityMemcpy5.start ActivityMemset4.start",
            "end": "ActivityKernel9.end ActivityMemcpy5.end ActivityMemset4.end",
            "copy_correlation": "ActivityMemcpy5.correlationId ActivityMemset4.correlationId",
            "kernel_correlation": "ActivityKernel9.correlationId",
            "kernel_name": "ActivityKernel9.name",
        },
        "ApiCall": {
            "function": "CallbackData.functionName",
            "status": "CallbackData.functionReturnValue",
            "correlation": "CallbackData.correlationId",
        },
        "Module": {"cubin_bytes": "ModuleResourceData.cubinSize", "cubin": "ModuleResourceData.pCubin"},
        "Resource": {"module": "ResourceData.resourceDescriptor"},
    }
    source = f'#include <cupti.h>\n#include "{NATIVE}/cupti_abi.h"\n' + "".join(
        f"static_assert(offsetof(cupti::{record}, {field}) == offsetof(CUpti_{theirs.replace('.', ', ')}));\n"
        for record, named in fields.items()
        for field, others in named.items()
        for theirs in others.split()
    )
    command = [find_compiler(), "-fsyntax-only", "-std=c++17", f"-I{header.parent}", f"-I{home}/include", "-xc++", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
