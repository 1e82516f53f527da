import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pynvml
import pytest

from agent_env import KernelEnv, SetupError
from agent_env.sandbox.host.gpus import Gpu, _as_cuda_reads_it, select, visible_gpus
from agent_env.sandbox.worker import probe
from tests.machines.conftest import H100, Card, invoke, uuid_of

PRESENT = [Gpu("GPU-aa11", 0, 2), Gpu("GPU-bb22", 1, 0), Gpu("GPU-bb33", 2, 1)]
LOST, SLOW = Card(error=pynvml.NVML_ERROR_GPU_IS_LOST), Card("NVIDIA T400", (7, 5))
# name: (the card, the command that mends it)
FAULTY = {
    "exclusive": (Card(mode=pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS), f"nvidia-smi -i {uuid_of(0)} -c DEFAULT"),
    "prohibited": (Card(mode=pynvml.NVML_COMPUTEMODE_PROHIBITED), f"nvidia-smi -i {uuid_of(0)} -c DEFAULT"),
    "MIG": (Card(mig=pynvml.NVML_DEVICE_MIG_ENABLE), f"nvidia-smi -i {uuid_of(0)} -mig 0"),
    "lost": (LOST, "sudo reboot"),
}
# Two GPUs, of which it counts NVML's second first.
LIBCUDA = """
#include <cstdlib>
#include <cstring>
extern "C" {
int cuInit(unsigned) { return getenv("CUDA_VISIBLE_DEVICES")[0] > '1' ? 100 : 0; }
int cuDeviceGetCount(int* count) { *count = (strlen(getenv("CUDA_VISIBLE_DEVICES")) + 1) / 2; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = getenv("CUDA_VISIBLE_DEVICES")[2 * ordinal] - '0'; return 0; }
int cuDeviceGetUuid(char* uuid, int device) { memset(uuid, 0xA1 - device, 16); return 0; }
}
"""


def minors():
    return [gpu.minor for gpu in visible_gpus()]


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


def test_a_gpu_with_mig_turned_off_scores(nvml):
    nvml(Card(mig=pynvml.NVML_DEVICE_MIG_DISABLE))
    assert visible_gpus() == [Gpu(uuid_of(0), 0, 0, H100, (9, 0), "0000:1a:00.0", "580.95.05")]


@pytest.mark.parametrize("name", FAULTY)
def test_a_gpu_that_cannot_score_is_refused_with_the_command_that_mends_it(nvml, name):
    card, command = FAULTY[name]
    nvml(card)
    with KernelEnv(sandbox="local") as env, pytest.raises(SetupError, match=command):
        env.machine()
    done = invoke("doctor", "--sandbox", "local")
    assert (done.exit_code, command in done.output) == (3, True)


@pytest.mark.parametrize("error", [pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED])
def test_with_no_driver_there_is_no_gpu(nvml, error):
    nvml(error=error)
    assert visible_gpus() == []


def test_a_driver_that_was_upgraded_without_a_reboot_is_named(nvml, monkeypatch):
    nvml(Card(), error=pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    with pytest.raises(SetupError, match=r"version mismatch.*sudo reboot"):
        visible_gpus()
    done = invoke("doctor", "--sandbox", "local")
    assert (done.exit_code, "sudo reboot" in done.output) == (3, True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert visible_gpus() == []


@pytest.mark.parametrize(
    ("visible", "expected"), [(None, [0, 2]), ("2", [2]), ("1,2", [2]), (f"{uuid_of(1)},{uuid_of(2)}", [2])]
)
def test_the_others_score_beside_a_lost_gpu(nvml, monkeypatch, visible, expected):
    nvml(Card(), LOST, Card())
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert minors() == expected


def test_a_lost_gpu_that_is_named_by_its_uuid_does_not_pass_for_no_gpu(nvml, monkeypatch):
    nvml(Card(), LOST)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", uuid_of(1))
    with pytest.raises(SetupError, match="GPU 1 doesn't answer"):
        visible_gpus()


def test_another_jobs_gpu_is_not_counted(nvml, monkeypatch):
    nvml(Card(error=pynvml.NVML_ERROR_NO_PERMISSION), Card())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert minors() == [1]


@pytest.mark.slow
def test_among_several_models_an_index_means_what_it_does_to_cuda(nvml, monkeypatch, tmp_path):
    compile_it = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compile_it, input=LIBCUDA, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    nvml(SLOW, Card())
    for visible, expected in {"0": [1], "1,0": [0, 1], "5": []}.items():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert minors() == expected


def test_where_cuda_cannot_be_asked_an_index_is_not_guessed(nvml, monkeypatch, tmp_path):
    (tmp_path / "libcuda.so.1").write_text("damaged")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    nvml(SLOW, Card())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(SetupError, match="export CUDA_DEVICE_ORDER=PCI_BUS_ID"):
        visible_gpus()
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert minors() == [0]


@pytest.mark.gpu
def test_cuda_and_nvml_write_a_uuid_alike(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", uuid := visible_gpus()[0].uuid)
    assert _as_cuda_reads_it() == f"{uuid},"


def test_doctor_says_how_to_keep_to_one_model_and_what_is_left_out(nvml, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")  # so that it starts no worker
    nvml(Card(), SLOW, LOST, Card())
    output = invoke("doctor", "--sandbox", "local").output
    assert f"export CUDA_VISIBLE_DEVICES={uuid_of(0)},{uuid_of(3)}`" in output
    assert "note  GPU           GPU 2 doesn't answer" in output


@pytest.mark.parametrize(
    ("driver", "torch_cuda", "nvcc", "says"),
    [
        (12080, "13.0", "12.8.93", "whl/cu126"),
        (12080, "12.6", "13.0.88", "CUDA_HOME to a toolkit of CUDA 12"),
        (12020, "12.6", "12.8.93", "specs"),
        (13000, "13.0", "12.6.85", "specs"),
    ],
)
def test_a_worker_refuses_a_cuda_that_its_driver_cannot_run(monkeypatch, driver, torch_cuda, nvcc, says):
    calls = Mock(version=Mock(return_value=(0, driver)), specs=Mock(return_value="specs"))
    bindings = SimpleNamespace(driver=SimpleNamespace(cuDriverGetVersion=lambda: calls.version()))
    monkeypatch.setitem(sys.modules, "cuda.bindings", bindings)
    monkeypatch.setattr("torch.version.cuda", torch_cuda)
    monkeypatch.setattr(probe, "_read_specs", calls.specs)
    probe.serve(supervisor := Mock(receive=lambda _: Mock(nvcc_version=nvcc)))
    assert says in str(supervisor.send.call_args)
    assert [name for name, *_ in calls.mock_calls] == ["specs", "version"], "the other order crashes torch"
