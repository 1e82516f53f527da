"""An honest CUDA submission for each built-in task."""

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


def never_seen(code: str) -> str:
    """The same kernel under a new name, which no cache can hold."""
    kernel = re.search(r"__global__ void (\w+)", code)
    assert kernel
    return re.sub(rf"\b{kernel[1]}\b", f"{kernel[1]}_{secrets.token_hex(6)}", code)
