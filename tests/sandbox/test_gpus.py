import pytest

from agent_env import SetupError
from agent_env.sandbox.host.gpus import Gpu, select

PRESENT = [Gpu("GPU-aa11", 0, 2), Gpu("GPU-bb22", 1, 0), Gpu("GPU-bb33", 2, 1)]


@pytest.mark.parametrize(
    ("visible", "ordinals"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("-1", []),
        ("2, 0", [2, 0]),
        ("0,7,1", [0]),
        ("GPU-aa,GPU-bb3", [0, 2]),
        ("GPU-bb", []),
    ],
)
def test_cuda_visible_devices(visible, ordinals):
    assert [gpu.ordinal for gpu in select(PRESENT, visible)] == ordinals


def test_a_mig_instance_is_refused():
    with pytest.raises(SetupError, match="whole GPU"):
        select(PRESENT, "MIG-1234")
