"""Calls a submission with no GPU, on tensors that have shapes and no data, so that it shows what it would launch."""

import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from agent_env.sandbox.contract.models import import_source
from agent_env.sandbox.contract.trees import SUBMISSION_MODULE, TASK_MODULE, map_leaves

LIMIT_S = 60
NEEDING_A_GPU = ("_lazy_init", "synchronize", "set_device", "_exchange_device", "_maybe_exchange_device")
GPU, META = torch.device("cuda", 0), torch.device("meta")
RANDOM_FILLS = (torch.nn.init.kaiming_uniform_, torch.nn.init.uniform_, torch.nn.init.normal_)
LARGE_WEIGHTS = 1 << 20


class DryRunTooLong(BaseException):
    """Not an `Exception`, which a submission's own `except` clause would take."""


def pretend_to_have_a_gpu(capability: str, **properties: int) -> None:
    """As far as a file asks in order to choose its compiler flags."""
    major, minor = map(int, capability.split("."))
    vars(torch.cuda).update(
        is_available=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_device_capability=lambda device=None: (major, minor),
        get_device_properties=lambda device=None: SimpleNamespace(major=major, minor=minor, **properties),
    )


def dry_run(files: Mapping[str, str], capability: str, multiprocessors: int) -> BaseException | None:
    """Returns what stopped it. That may be no fault of the submission's, as when it reads a tensor's values."""

    def stop(*_: object) -> None:
        raise DryRunTooLong(f"it took more than {LIMIT_S} s")

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(LIMIT_S)
    try:
        torch.set_grad_enabled(False)
        task = import_source(TASK_MODULE, files[f"{TASK_MODULE}.py"])
        init_args, inputs = task.get_init_inputs() or (), _inputs_of(task.get_inputs)
        pretend_to_have_a_gpu(capability, multi_processor_count=multiprocessors)
        # Some operators on the meta device import Dynamo, which refuses to find one function under two names.
        vars(torch.cuda).update({name: lambda *_, **__: None for name in NEEDING_A_GPU})
        with _MetaAsCuda():
            model = import_source(SUBMISSION_MODULE, files[f"{SUBMISSION_MODULE}.py"]).ModelNew(*init_args)
            model.to(META)(*inputs)
    except BaseException as error:
        return error
    finally:
        signal.alarm(0)
    return None


def _inputs_of(get_inputs: Callable[[], Any]) -> Any:
    """Some tasks need values to make their inputs, and those are drawn in earnest."""
    inputs = None
    with suppress(Exception), META:
        inputs = get_inputs()
    return map_leaves(list(get_inputs() if inputs is None else inputs), torch.Tensor, _without_data)


def _without_data(tensor: torch.Tensor) -> torch.Tensor:
    storage = torch.empty(tensor.untyped_storage().nbytes() // tensor.itemsize, dtype=tensor.dtype, device=META)
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class _MetaAsCuda(TorchFunctionMode):
    """What is asked for on the GPU is made on the meta device, and says that it is on the GPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Drawing a large layer's weights takes seconds and gigabytes, and they are about to be dropped.
        if func in RANDOM_FILLS and kwargs["tensor"].numel() > LARGE_WEIGHTS:
            return kwargs["tensor"]
        if func is torch.Tensor.cuda:
            return args[0].to(META)
        if func == torch.Tensor.is_cuda.__get__:  # type: ignore[attr-defined]
            return args[0].is_meta
        if func == torch.Tensor.device.__get__ and args[0].is_meta:
            return GPU
        if func is torch.Tensor.to:
            args = tuple(map(_meta_for_cuda, args))
        keywords = {name: _meta_for_cuda(each) if name == "device" else each for name, each in (kwargs or {}).items()}
        return func(*args, **keywords)


def _meta_for_cuda(value: Any) -> Any:
    return META if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value
