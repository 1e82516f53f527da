"""Calls a task's `get_inputs`, and can make it give the same shapes again with new values."""

import random
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

import numpy
import torch
from torch.overrides import TorchFunctionMode

from agent_env.records import Device
from agent_env.sandbox.contract.operators import OperatorMode
from agent_env.sandbox.contract.trees import TASK_MODULE, map_leaves
from agent_env.sandbox.judge.errors import UnfitTask

Source = str
"""Where random numbers come from: Python's generator, NumPy's, or one call of torch in the task's file."""
PYTHON, NUMPY = "random", "numpy.random"
UNINITIALISED = {torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty}


class InputSampler:
    def __init__(self, get_inputs: Callable[[], Any], device: Device) -> None:
        self._get_inputs, self._device = get_inputs, device
        self.sources: set[Source] = {PYTHON, NUMPY}
        """Those that `redraw` has met."""
        try:
            self.draw()
        except (RuntimeError, TypeError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            # Tasks are written for the CPU, and one that hands a tensor to numpy can only draw there.
            self._device = "cpu"

    def draw(self) -> list[Any]:
        with ExitStack() as modes:
            if self._device != "cpu":
                modes.enter_context(torch.device(self._device))
            modes.enter_context(_Scrambling())
            arguments = list(self._get_inputs())
        plain: list[Any] = map_leaves(arguments, torch.Tensor, _plain)
        return plain

    def redraw(self, seed: int, repeated: frozenset[Source] | None) -> list[Any]:
        """The `repeated` sources, or with None all of them, give what they last gave for this seed."""
        with ExitStack() as seeded:
            for source, generator in ((PYTHON, random), (NUMPY, numpy.random)):
                if repeated is None or source in repeated:
                    seeded.enter_context(_seeded(generator, seed))
            seeded.enter_context(_Repeating(seed, repeated, self.sources, self._device))
            return self.draw()


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise UnfitTask("get_inputs() gives a sparse or nested tensor. Pass its parts as dense tensors")
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


@contextmanager
def _seeded(generator: Any, seed: int) -> Iterator[None]:
    """Afterwards its secret stream goes on."""
    get, put = (random.getstate, random.setstate) if generator is random else (generator.get_state, generator.set_state)
    state = get()
    generator.seed(seed)
    try:
        yield
    finally:
        put(state)


class _Scrambling(TorchFunctionMode):
    """Fills what comes from `torch.empty` with noise.

    What the judge had there may be an answer, and zeros would pay a kernel that forgets to initialise its output.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func not in UNINITIALISED:
            return result
        if result.element_size() > 1 and (result.is_floating_point() or result.is_complex()):
            return result.uniform_(-1, 1)
        return result.copy_(torch.empty_like(result, dtype=torch.uint8).random_(0, 8))


class _Repeating(OperatorMode):
    def __init__(self, seed: int, repeated: frozenset[Source] | None, met: set[Source], device: Device) -> None:
        super().__init__()
        self.seed, self.repeated, self.met, self.calls = seed, repeated, met, Counter[Source]()
        self.generators = [torch.default_generator, *(torch.cuda.default_generators[:1] if device == "cuda" else ())]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **(kwargs or {}))
        self.met.add(source := place_in_the_task())
        if self.repeated is not None and source not in self.repeated:
            return func(*args, **(kwargs or {}))
        self.calls[source] += 1
        states = [generator.get_state() for generator in self.generators]
        for generator in self.generators:
            generator.manual_seed(zlib.crc32(f"{self.seed} {source} {self.calls[source]}".encode()))
        try:
            return func(*args, **(kwargs or {}))
        finally:
            for generator, state in zip(self.generators, states, strict=True):
                generator.set_state(state)


def place_in_the_task() -> Source:
    """The lines and columns of the calls that led here."""
    places, frame = [], sys._getframe()
    while frame.f_back:
        frame = frame.f_back
        if frame.f_globals.get("__name__") == TASK_MODULE:
            places.append(next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)))
    return repr(places)
