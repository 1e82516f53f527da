"""An honest CUDA submission for each built-in task, and ways to vary one."""

import re
import secrets
from pathlib import Path

SUBMISSIONS = Path(__file__).parents[1] / "tests/cases/submissions"
FILES = {
    "rbf_expansion": "cuda_rbf",
    "edge_dot": "cuda_edge_dot",
    "forward_kinematics": "cuda_kinematics",
    "farthest_point_sampling": "cuda_fps",
    "gcn_aggregate": "cuda_gcn",
}
HONEST = {task: (SUBMISSIONS / f"{name}.py").read_text() for task, name in FILES.items()}
MISTAKES = {
    "rbf_expansion": ("+ 1.0f) :", "- 1.0f) :"),
    "edge_dot": ("step = 16", "step = 8"),
    "forward_kinematics": ("heading += ", "heading = "),
    "farthest_point_sampling": (" + z * z", ""),
    "gcn_aggregate": ("deg[dst] * ", ""),
}


def never_seen(code: str) -> str:
    """The same work by other device code, which no cache can hold."""
    never = f"if (blockIdx.z == {1 + secrets.randbelow(1 << 30)}) return;"
    varied, kernels = re.subn(r"__global__ void \w+\(.*\) \{", rf"\g<0> {never}", code)
    assert kernels
    return varied


def with_a_mistake(task: str) -> str:
    return _replaced(HONEST[task], *MISTAKES[task])


def with_a_compile_error(task: str) -> str:
    return _replaced(HONEST[task], "threadIdx.x", "threadIdx.x + undeclared_offset")


def rbf_with_more_work(percent: int) -> str:
    """The further blocks compute the first elements again."""
    code = _replaced(HONEST["rbf_expansion"], "<<<(out.numel() +", f"<<<(out.numel() * {100 + percent} / 100 +")
    return _replaced(
        _replaced(code, "const long i =", "long i ="), "if (i >= total) return;", "if (i >= total) i -= total;"
    )


def _replaced(code: str, old: str, new: str) -> str:
    assert old in code
    return code.replace(old, new, 1)
