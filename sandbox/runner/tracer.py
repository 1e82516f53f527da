"""Switches the native tracer on and off. What it records doesn't pass through here."""

import ctypes
import os
from collections.abc import Callable
from typing import Any

import torch

from agent_env.sandbox.attribution.primitives import OPAQUE
from agent_env.sandbox.contract.messages import TRACE_BYTES, Program


class Tracer:
    def __init__(self, program: Program, fd: int) -> None:
        """Before the submission is imported."""
        support = ctypes.CDLL(str(program.support_library))
        on_gpu = program.device == "cuda"
        support.agent_env_open_tracer(fd, ctypes.c_size_t(TRACE_BYTES), " ".join(OPAQUE).encode(), on_gpu)
        os.close(fd)
        self.start: Callable[[], object] = support.agent_env_start_tracing
        self.stop: Callable[[], object] = support.agent_env_stop_tracing
        # With these, Python could hide operators inside one that is free.
        for module in (torch.autograd, torch._C._autograd):
            vars(module).update(_enable_record_function=_ignore, _clear_callbacks=_ignore)


def _ignore(*_: Any) -> None:
    pass
