"""Says whose code is at an address of a runner.

A file in a read-only folder is known by its path. The submission's own is known by its bytes, since it can give any
file in its scratch folder any name.
"""

import mmap
import os
import re
import sys
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from agent_env.sandbox.attribution.symbols import Symbols

Owner = Literal[
    "own",
    "system",  # it works for whoever calls it, and that caller has samples of its own
    "math",  # likewise
    "overhead",
    "torch",  # the loops of an operator on the CPU
    "operator",  # the rest of an operator, which on the CPU may do its work as well
    "package",
    "scratch",  # a file that the runner wrote, and that is no build
    "memory",  # generated as the process ran
]
SYSTEM = re.compile(
    r"(lib(c|dl|rt|pthread|stdc\+\+|gcc_s|atomic|gomp|iomp5|omp|cuda|cudart|cupti|nvidia)|ld|support)[-.]"
)
MATH = re.compile(r"lib(m|mvec|sleef)[-.]|Sleef_")
OVERHEAD = re.compile(r"libpython|libffi|libc10|libtorch_(python|cuda)|libcu[a-z]|libnv|_C\.cpython")
OVERHEAD_FOLDERS = {"lib-dynload", "pydantic_core", "triton"}
# These load and launch kernels for a backend, as Triton does from a library that it compiles in the runner.
LAUNCHER_FOLDERS = {"tilelang", "tvm_ffi", "nvidia_cutlass_dsl"}
TORCH_CPU = "libtorch_cpu.so"
# In torch's main library, by mangled name: its dispatcher, and the operators that only make views or call others.
DISPATCHER = re.compile(r"\.plt|_ZZ?N?K?R?(3c10|2at|5torch|6caffe2|St|9__gnu_cxx)")
COMPUTES = re.compile(r"6native|3vec|10tensorexpr|15invoke_parallel")
LOOP = re.compile(r"AVX|DEFAULT|callback_fn|_omp_fn|15invoke_parallel|3vec|mkl|dnnl|fbgemm")
PASSES_ON = re.compile(
    r"_ZN2at6nativeL?(12_GLOBAL__N_1L?)?\d+_?(view|reshape|select|slice|narrow|(un)?squeeze|transpose|permute|expand"
    r"|as_strided|alias|detach|contiguous|(un)?flatten|split|chunk|unbind|to_?(impl|will|E)|tE|type_as|empty|size|stride"
    r"|item|matmul|einsum|sumproduct|conv\dd|conv_transpose|batchify|dropout|resolve|pad|setStrided|check)"
)
AsUser = Callable[[], AbstractContextManager[None]]
PACKAGE_NAMES = {"numpy": "NumPy", "scipy": "SciPy"}


@dataclass(frozen=True)
class Code:
    owner: Owner
    binary: str = ""
    """The name of a read-only file."""
    package: str = ""


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    path: str


class Binaries:
    """Of one process, as they are now. One that has ended has none."""

    def __init__(self, pid: int, builds: Sequence[bytes], read_only: tuple[Path, ...], as_its_user: AsUser) -> None:
        self.pid, self.builds, self.read_only, self._as_its_user = pid, builds, read_only, as_its_user
        self.mappings: list[Mapping] = []
        self._pages: dict[int, bool] = {}
        with suppress(FileNotFoundError, ProcessLookupError), as_its_user():
            text = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes())
            found = re.findall(r"^(\w+)-(\w+) ..x. (\w+) \S+ \d+ *(.*)$", text, re.MULTILINE)
            self.mappings = [Mapping(int(a, 16), int(b, 16), int(offset, 16), path) for a, b, offset, path in found]

    @property
    def has_cuda(self) -> bool:
        return any("/libcuda.so" in mapping.path for mapping in self.mappings)

    def at(self, address: int) -> Code:
        position = bisect_right(self.mappings, address, key=lambda mapping: mapping.start)
        if not position or address >= (mapping := self.mappings[position - 1]).end or not mapping.path:
            return Code("memory")
        offset = mapping.offset + address - mapping.start
        if not (code := _installed(mapping.path, self.read_only)):
            return Code("own" if self._is_built(address, offset) else "scratch")
        if code.binary != TORCH_CPU:
            return code
        symbol = _symbols(mapping.path).at(offset)
        if MATH.match(symbol):
            return Code("math", code.binary)
        return Code("overhead" if not computes(symbol) else "torch" if LOOP.search(symbol) else "operator", code.binary)

    def _is_built(self, address: int, offset: int) -> bool:
        inside = address % mmap.PAGESIZE
        address, offset = address - inside, offset - inside
        if address not in self._pages:
            page = b""
            with suppress(OSError), self._as_its_user(), open(f"/proc/{self.pid}/mem", "rb", buffering=0) as memory:
                page = os.pread(memory.fileno(), mmap.PAGESIZE, address)
            parts = (build[offset : offset + mmap.PAGESIZE] for build in self.builds)
            self._pages[address] = any(part and page.startswith(part) for part in parts)
        return self._pages[address]


def computes(symbol: str) -> bool:
    """Whether this function of torch's main library may be where an operator does its work."""
    return not PASSES_ON.match(symbol) and (not DISPATCHER.match(symbol) or bool(COMPUTES.search(symbol)))


@lru_cache(4096)
def _installed(name: str, read_only: tuple[Path, ...]) -> Code | None:
    if name in ("[vdso]", "[vsyscall]"):
        return Code("system")
    path = Path(name)
    if path == Path(sys.executable).resolve():
        return Code("overhead", path.name)
    if not any(path.is_relative_to(folder) for folder in read_only):
        return None
    if LAUNCHER_FOLDERS.intersection(packages := _packages_of(path)):
        return Code("scratch", path.name)
    if MATH.match(path.name):
        return Code("math", path.name)
    if SYSTEM.match(path.name):
        return Code("system", path.name)
    if OVERHEAD.match(path.name) or OVERHEAD_FOLDERS.intersection(path.parts[-3:-1]):
        return Code("overhead", path.name)
    if path.name == TORCH_CPU or path.name.startswith(("libmkl", "libdnnl")):
        return Code("torch", path.name)
    return Code("package", path.name, PACKAGE_NAMES.get(packages[0], packages[0]) if packages else path.name)


def _packages_of(path: Path) -> list[str]:
    """The innermost first, since one may put a folder of its own on the path. Bundled libraries are in `NAME.libs`."""
    roots = {Path(folder).resolve() for folder in sys.path}
    return [folder.name.partition(".")[0] for folder in path.parents if folder.parent in roots]


@cache
def _symbols(path: str) -> Symbols:
    return Symbols(Path(path))
