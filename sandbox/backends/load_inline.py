"""C++ and CUDA, through torch's `load_inline` and `load`. A call of either becomes a request to a builder."""

import ctypes
import inspect
import itertools
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import torch
from torch.utils import cpp_extension

from agent_env.records import Device
from agent_env.sandbox.backends.base import Backend
from agent_env.sandbox.backends.standalone import import_library
from agent_env.sandbox.builder.extension import build_extension
from agent_env.sandbox.builder.job import BuildJob
from agent_env.sandbox.contract.builds import ARCH_LIST, MODULE_NAME, BuildRequest, BuildResult

LOAD_INLINE, LOAD = inspect.signature(cpp_extension.load_inline), inspect.signature(cpp_extension.load)
LAUNCH_SYMBOL = re.compile(rb"Launch(Cooperative)?Kernel")
HEADER_SUFFIXES = {".h", ".hpp", ".cuh", ".inl"}


class LoadInline(Backend):
    def install(self) -> None:
        # Sources in a temporary folder must make the same request on every pass over the file.
        tempfile._name_sequence = (f"{number:08}" for number in itertools.count())  # type: ignore[attr-defined]
        # Only the submission's own list counts. A base image's would have every build compiled for half a dozen GPUs.
        os.environ.pop(ARCH_LIST, None)
        cpp_extension.load_inline, cpp_extension.load = self.load_inline, self.load

    @staticmethod
    def compile(job: BuildJob) -> BuildResult:
        return build_extension(job)

    def load_inline(self, *arguments: Any, **keywords: Any) -> Any:
        given = LOAD_INLINE.bind(*arguments, **keywords).arguments
        functions = given.get("functions")
        if not isinstance(functions, str | list | dict | None):
            raise ValueError(f"Expected 'functions' to be a list or dict, but was {type(functions)}")
        cuda = _joined(given.get("cuda_sources"))
        request = BuildRequest(
            cpp=_joined(given["cpp_sources"]),
            cuda=cuda,
            functions=None if functions is None else tuple(dict.fromkeys(_listed(functions))),
            implicit_headers=not given.get("no_implicit_headers"),
            with_cuda=bool(cuda or given.get("with_cuda")),
            **self._options(given, []),
        )
        return self._serve(given, request)

    def load(self, *arguments: Any, **keywords: Any) -> Any:
        given = LOAD.bind(*arguments, **keywords).arguments
        sources = [Path(source).absolute() for source in _listed(given["sources"])]
        request = BuildRequest(
            compiled_files=tuple(map(self._portable, sources)),
            with_cuda=bool(given.get("with_cuda") or any(source.suffix == ".cu" for source in sources)),
            **self._options(given, sources),
        )
        return self._serve(given, request)

    def has_kernel(self, device: Device) -> bool:
        """On a GPU, a library that never launches anything itself can only be wrapping cuBLAS or the like."""
        return any(device == "cpu" or LAUNCH_SYMBOL.search(self.builds.results[key].library) for key in self.libraries)

    def launch_error(self) -> str | None:
        """Few submissions check their launches. Each library is asked, since it may link a runtime of its own."""
        for key, path in self.libraries.items():
            if self.builds.requests[key].with_cuda and hasattr(library := ctypes.CDLL(str(path)), "cudaGetLastError"):
                library.cudaGetErrorString.restype = ctypes.c_char_p
                if status := library.cudaGetLastError():
                    return str(library.cudaGetErrorString(status).decode())
        return None

    def _options(self, given: dict[str, Any], sources: list[Path]) -> dict[str, Any]:
        includes = [Path(path).absolute() for path in given.get("extra_include_paths") or ()]
        own = [folder for folder in (*includes, *(source.parent for source in sources)) if self._is_own(folder)]
        headers = [path for folder in own for path in folder.rglob("*") if path.suffix in HEADER_SUFFIXES]
        return {
            "cflags": tuple(given.get("extra_cflags") or ()),
            "cuda_cflags": tuple(given.get("extra_cuda_cflags") or ()),
            "ldflags": tuple(given.get("extra_ldflags") or ()),
            "include_paths": tuple(map(self._portable, includes)),
            "files": {self._portable(path): path.read_text(encoding="utf-8") for path in sorted({*sources, *headers})},
        }

    def _is_own(self, path: Path) -> bool:
        return path.is_relative_to(self.home.parent) and os.access(path, os.W_OK)

    def _portable(self, path: Path) -> str:
        """The builder has another scratch folder."""
        return os.path.relpath(path, self.home) if self._is_own(path) else str(path)

    def _serve(self, given: dict[str, Any], request: BuildRequest) -> Any:
        name = given["name"]
        if not re.fullmatch(r"\w+", name):
            raise ValueError(f"the extension's name must be an identifier, and is {name!r}")
        request = request.model_copy(update={"arch_list": _arch_list(request)})
        if not (path := self.library(name, request)):
            return MagicMock()
        if not given.get("is_python_module", True):
            torch.ops.load_library(path)
            return str(path)
        return import_library(path, name, MODULE_NAME)


def _arch_list(request: BuildRequest) -> str:
    """As it stands at the call, which is when stock reads it."""
    listed = os.environ.get(ARCH_LIST, "")
    if not request.with_cuda or listed in ("", "native"):
        return ""
    # Torch raises its ValueError for an unknown name, and gives no flags where the submission's own override the list.
    return listed if cpp_extension._get_cuda_arch_flags(list(request.cuda_cflags)) else ""


def _listed(value: str | Iterable[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())


def _joined(sources: str | list[str] | None) -> str:
    return "\n".join(_listed(sources))
