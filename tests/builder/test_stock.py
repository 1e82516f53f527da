"""What torch's own build does before it compiles."""

from unittest.mock import Mock

from torch.utils import cpp_extension

from agent_env.sandbox.builder.stock import build_stock
from agent_env.sandbox.contract.builds import BuildRequest


def test_a_header_that_the_user_precompiled_with_torch_is_left_alone(tmp_path, monkeypatch):
    (header := tmp_path / "include/torch/extension.h.gch").parent.mkdir(parents=True)
    header.touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", {})
    for name, value in {"_TORCH_PATH": str(tmp_path), "_jit_compile": Mock(), "CUDA_HOME": None}.items():
        monkeypatch.setattr(cpp_extension, name, value)
    build_stock(Mock(request=BuildRequest(), toolchain=Mock(cuda_home=None, missing_cuda_flags=[])))
    assert header.exists()
