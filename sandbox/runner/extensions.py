"""Stands in for torch's `load_inline` and `load`: a call becomes a request to the builder."""

import ctypes
import importlib.machinery
import importlib.util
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
from agent_env.sandbox.contract.builds import MODULE_NAME, BuildRequest
from agent_env.sandbox.contract.messages import Program

LOAD_INLINE, LOAD = inspect.signature(cpp_extension.load_inline), inspect.signature(cpp_extension.load)
LAUNCH_SYMBOL = re.compile(rb"Launch(Cooperative)?Kernel")
HEADER_SUFFIXES = {".h", ".hpp", ".cuh", ".inl"}


class BuildFailed(RuntimeError):
    """A RuntimeError as in stock torch, so that a submission's own `except` clause sees what it expects."""

    def __init__(self, name: str, key: str, reason: str) -> None:
        super().__init__(f"Error building extension '{name}': {reason}")
        self.key = key


class Extensions:
    """A scout only notes the requests, and hands out stand-ins. A runner loads what was built."""

    def __init__(self, program: Program, scouting: bool) -> None:
        self.builds, self.scouting = program.builds, scouting
        self.requests: dict[str, BuildRequest] = {}
        self.libraries: dict[str, Path] = {}
        self._home = Path.cwd()
        # Sources in a temporary folder must make the same request on every pass over the file.
        tempfile._name_sequence = (f"{number:08}" for number in itertools.count())  # type: ignore[attr-defined]
        cpp_extension.load_inline, cpp_extension.load = self.load_inline, self.load

    def on_missing_build(self) -> None:
        """A runner holds the device, so it doesn't wait for a compiler. It is started again after the build."""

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
        return any(device == "cpu" or LAUNCH_SYMBOL.search(self.builds[key].library) for key in self.libraries)

    def launch_error(self) -> str | None:
        """Few submissions check their launches. Each library is asked, since it may link a runtime of its own."""
        for key, path in self.libraries.items():
            if self.requests[key].with_cuda and hasattr(library := ctypes.CDLL(str(path)), "cudaGetLastError"):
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
        return path.is_relative_to(self._home.parent) and os.access(path, os.W_OK)

    def _portable(self, path: Path) -> str:
        """The builder has another scratch folder."""
        return os.path.relpath(path, self._home) if self._is_own(path) else str(path)

    def _serve(self, given: dict[str, Any], request: BuildRequest) -> Any:
        name, key = given["name"], request.key
        if not re.fullmatch(r"\w+", name):
            raise ValueError(f"the extension's name must be an identifier, and is {name!r}")
        self.requests[key] = request
        if not (result := self.builds.get(key)):
            self.on_missing_build()
        elif result.outcome != "built":
            raise BuildFailed(name, key, result.errors[0].message)
        if self.scouting or not result:
            return MagicMock()
        path = self._home / f"{key[:16]}.so"
        if key not in self.libraries:
            path.write_bytes(result.library)
        self.libraries[key] = path
        if not given.get("is_python_module", True):
            torch.ops.load_library(path)
            return str(path)
        return _import_library(path, name)


def _import_library(path: Path, name: str) -> Any:
    try:
        # A submission's own PYBIND11_MODULE may spell out the name instead of using TORCH_EXTENSION_NAME.
        entry = MODULE_NAME if hasattr(ctypes.CDLL(str(path)), f"PyInit_{MODULE_NAME}") else name
    except OSError as error:
        raise ImportError(str(error).removeprefix(f"{path}: ")) from None
    # Python and pybind11 remember extension modules by their full name.
    loader = importlib.machinery.ExtensionFileLoader(f"built_{path.stem}.{entry}", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec
    module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _listed(value: str | Iterable[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())


def _joined(sources: str | list[str] | None) -> str:
    return "\n".join(_listed(sources))
