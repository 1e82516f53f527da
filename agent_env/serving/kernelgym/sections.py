"""Makes one Python file of an answer in the three sections of the backend `cuda_agent`. Pure."""

import re

SECTION = re.compile(
    r"###\s*(CUDA_KERNELS|APPLY_BINDINGS|MODEL_NEW)\s*```[\w+]*[ \t\r]*\n(.*?)```", re.DOTALL | re.IGNORECASE
)
# `load_inline` includes the second itself, and naming it would select the slow build.
PROVIDED_HEADER = re.compile(r'#[ \t]*include[ \t]*[<"]((\.\./)?binding_registry|torch/csrc/utils/pybind)\.h[>"]')
OWN_MODULE = re.compile(r"^[ \t]*PYBIND11_MODULE\b", re.MULTILINE)
FUTURE_IMPORT = re.compile(r"^from __future__ import [\w, ]+", re.MULTILINE)
REGISTRY = """#include <vector>
static std::vector<void (*)(pybind11::module&)> registered_bindings;
#define REGISTER_BINDING(name, function) \\
    static int has_##name##_binding = (registered_bindings.push_back([](pybind11::module& m) { function(m); }), 1)
"""
MODULE = "\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { for (auto add : registered_bindings) add(m); }"
# The flags are those that the backend builds with.
FILE = """{future}import sys

from torch.utils.cpp_extension import load_inline

sys.modules["cuda_extension"] = cuda_extension = load_inline(
    name="cuda_extension",
    cuda_sources={kernels},
    cpp_sources={bindings},
    extra_cflags=["-O3"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)

{model}
"""


def as_one_file(answer: str) -> str:
    """The last of each section counts. With no model the text stays as it is, and fails as the submission's fault."""
    sections = {name.upper(): text.strip() for name, text in SECTION.findall(answer)}
    if not (model := sections.get("MODEL_NEW")):
        return answer
    bindings = PROVIDED_HEADER.sub("", sections.get("APPLY_BINDINGS", ""))
    return FILE.format(
        future="".join(f"{line}\n" for line in FUTURE_IMPORT.findall(model)),
        kernels=_literal(sections.get("CUDA_KERNELS", "")),
        bindings=_literal(bindings if OWN_MODULE.search(bindings) else REGISTRY + bindings + MODULE),
        model=FUTURE_IMPORT.sub("", model),
    )


def _literal(source: str) -> str:
    """Line for line, so that a reader and a compiler's message can find their way in it."""
    return "'''{}\n'''".format(source.replace("\\", "\\\\").replace("'", "\\'")) if source else "''"
