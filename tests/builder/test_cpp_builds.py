"""The ways in which models call load_inline, run for real on the CPU."""

import pytest

from tests.kernels import new_canary, task

TIMES_SIX = task("return x * 6")
HEAD = '''
import torch
from torch.utils.cpp_extension import load, load_inline

def source(factor):
    return """
torch::Tensor run(torch::Tensor x) {
    auto out = torch::empty_like(x);
    for (int64_t i = 0; i < x.numel(); ++i) out.data_ptr<float>()[i] = x.data_ptr<float>()[i] * FACTOR;
    return out;
}
""".replace("FACTOR", str(factor))

def build(factor, **options):
    return load_inline(name="fused_ops", cpp_sources=source(factor), functions=["run"], **options)
'''


def model(forward, init="pass"):
    return f"""
class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        {init}
    def forward(self, x):
        {forward}
"""


STYLES = {
    "two builds that share a name": "a, b = build(2), build(3)" + model("return a.run(b.run(x))"),
    "in the constructor": model("return self.ext.run(x)", "self.ext = build(6)"),
    "at the first call": "import functools; build = functools.cache(build)" + model("return build(6).run(x)"),
    "after a build that fails": "try: ext = build('oops')\nexcept RuntimeError: ext = build(6)"
    + model("return ext.run(x)"),
    "a large source, in the constructor": model("return self.ext.run(x)", "self.ext = build('6' + ' ' * 400_000)"),
    "with a temporary folder": "import tempfile; ext = build(6, extra_include_paths=[tempfile.mkdtemp()])"
    + model("return ext.run(x)"),
    "with a build folder and a macro": "ext = build('SIX', extra_cflags=['-DSIX=6', ''], build_directory='/no/such')"
    + model("return ext.run(x)"),
    "rich arguments and results": '''
ext = load_inline("ext", source(6) + """
std::tuple<torch::Tensor, std::vector<int64_t>> scaled(const torch::Tensor& x, c10::optional<torch::Tensor> bias,
                                                       at::IntArrayRef shape, double by, std::string mode) {
    TORCH_CHECK(mode == "plain" && !bias.has_value() && by == 3.0);
    return {run(x), shape.vec()};
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("scaled", &scaled, py::arg("x"), py::arg("bias"), py::arg("shape"), py::arg("by") = 3.0, py::arg("mode"));
}""")
'''
    + model("out, shape = ext.scaled(x, None, x.shape, mode='plain'); return out.view(shape)"),
}


@pytest.mark.parametrize("name", STYLES)
def test_takes_the_fast_path(cpu, name):
    verdict = cpu.score(TIMES_SIX, HEAD + STYLES[name])
    assert verdict.status == "correct", verdict.feedback
    assert {build.path for build in verdict.builds} == {"fast"}


def test_files_given_to_load_get_the_stock_build(cpu):
    code = """
open("six.h", "w").write("#define SIX 6")
open("six.cpp", "w").write('''#include "six.h"
extern "C" void six(const float* x, float* out, long n) { while (n--) out[n] = x[n] * SIX; }''')
import ctypes
six = ctypes.CDLL(load("six", ["six.cpp"], is_python_module=False)).six
six.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long]
""" + model("out = torch.empty_like(x); six(x.data_ptr(), out.data_ptr(), x.numel()); return out")
    verdict = cpu.score(TIMES_SIX, HEAD + code)
    assert (verdict.status, verdict.builds[0].path) == ("correct", "stock"), verdict.feedback


@pytest.mark.full
def test_a_binding_that_only_pybind11_has_gets_the_stock_build(cpu):
    binding = 'struct Op {}; PYBIND11_MODULE(ext, m) { py::class_<Op>(m, "Op"); m.def("run", &run); }'
    verdict = cpu.score(
        TIMES_SIX, f"{HEAD}ext = load_inline('ext', source(6) + {binding!r}){model('return ext.run(x)')}"
    )
    assert (verdict.status, verdict.builds[0].path) == ("correct", "stock"), verdict.feedback


def test_an_error_points_at_the_line_of_the_models_own_file(cpu):
    code = HEAD + "ext = build('blockIdx')" + model("return ext.run(x)")
    line = next(number for number, text in enumerate(code.splitlines(), 1) if "* FACTOR" in text)
    feedback = cpu.score(TIMES_SIX, code).feedback
    assert feedback.startswith(f"Compile error.\nline {line}: 'blockIdx' was not declared")
    assert "* blockIdx;" in feedback


def test_a_wrong_argument_is_a_type_error_at_the_models_line(cpu):
    feedback = cpu.score(TIMES_SIX, HEAD + "ext = build(6)" + model("return ext.run(3)")).feedback
    assert "TypeError: run(): incompatible function arguments" in feedback
    assert "in forward: return ext.run(3)" in feedback


def test_a_build_is_cached_by_its_text_and_not_by_its_name(cpu):
    code = HEAD + f"ext = build('6 /* {new_canary()} */')" + model("return ext.run(x)")
    first, renamed = (cpu.score(TIMES_SIX, text) for text in (code, code.replace("fused_ops", "other")))
    assert (first.builds[0].cached, renamed.builds[0].cached, renamed.status) == (False, True, "correct")
    assert cpu.score(TIMES_SIX, HEAD + "ext = build(3)" + model("return ext.run(x)")).status == "incorrect"


def test_too_many_builds_are_refused(cpu):
    verdict = cpu.score(TIMES_SIX, HEAD + "for n in range(17): build(n)")
    assert (verdict.status, verdict.builds) == ("rejected", ())
