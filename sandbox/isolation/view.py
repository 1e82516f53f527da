"""What a sandboxed process may see of the file system: the system, Python and its packages, and the compilers."""

import importlib.util
import os
import re
import shutil
import site
import sys
from collections.abc import Iterable
from pathlib import Path

from agent_env.sandbox.contract.languages import LANGUAGES

SYSTEM = ("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/include", "/usr/share")
LEGACY_ROOTS = ("/bin", "/sbin", "/lib", "/lib64")
LOCAL_SYSTEM = ("/usr/local/bin", "/usr/local/lib", "/usr/local/include", "/usr/local/nvidia")
CONFIGURATION = ("/etc/alternatives", "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d", "/sys")
# Debian's nvcc finds its own parts through a link to this.
NVCC_PROFILE = "/etc/nvcc.profile"
# Never a whole prefix: a virtual environment may have been made in the user's project folder.
PREFIX_PARTS = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg", f"{os.uname().machine}-conda-linux-gnu")
PACKAGES = ("torch", "numpy", "triton", "ninja", "pydantic")
OWN_PACKAGE = "agent_env"
HIDDEN_IN_A_CLONE = ("tasks", "examples", "tests", ".git")
INDUCTOR_FILES = ("triton.py", "simd.py", "cpp.py", "__pycache__")
PLAIN_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")


def readable_paths(compiler: str, cuda_home: Path | None) -> list[Path]:
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), Path(shutil.which(compiler) or "/").resolve().parent.parent}
    paths = [Path(path) for path in (*SYSTEM, *LEGACY_ROOTS, *LOCAL_SYSTEM, *CONFIGURATION, *site.getsitepackages())]
    paths += [prefix / part for prefix in prefixes for part in PREFIX_PARTS]
    paths += [
        Path(spec.origin).parents[1] for name in PACKAGES if (spec := importlib.util.find_spec(name)) and spec.origin
    ]
    # A language that the machine is said to have may lie outside the environment, as on PYTHONPATH.
    paths += [Path(str(found.locate_file(""))) for spec in LANGUAGES.values() if (found := spec.installed())]
    paths += [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder.startswith("/")]
    paths += _driver_folders()
    if cuda_home:
        homes = {cuda_home, *_links_to_the_toolkit(cuda_home)}
        paths += [home / part for home in homes for part in (*PREFIX_PARTS, "nvvm", "targets")]
        paths.append(Path(NVCC_PROFILE))
    return _outermost([*paths, *(path.resolve() for path in paths)])


def hidden_paths() -> list[Path]:
    """The folders that hold tasks or solutions. An installed copy of this package lies among the readable paths.

    So may a clone, and the copy that runs need not be the only one.
    """
    copies = [Path(sys.modules[OWN_PACKAGE].__path__[0]), *(Path(folder, OWN_PACKAGE) for folder in sys.path)]
    hidden = [copy.absolute() for copy in copies if os.path.exists(copy / "__init__.py")]
    # In a clone the package only has a link to the tasks.
    clones = [copy.resolve().parent for copy in hidden if (copy / "tasks").is_symlink()]
    hidden += [clone / name for clone in clones for name in HIDDEN_IN_A_CLONE]
    return sorted({*hidden, *(path.resolve() for path in hidden)})


def inductor_paths(torch_libraries: Path) -> list[Path]:
    """The parts of Inductor that write kernels. Dynamo, which `flex_attention` uses, needs the others."""
    paths = [torch_libraries.parent / "_inductor/codegen" / name for name in INDUCTOR_FILES]
    return sorted({*paths, *(path.resolve() for path in paths)})


def device_paths(gpu_minor: int | None) -> list[Path]:
    devices = [Path(path) for path in PLAIN_DEVICES]
    if gpu_minor is not None:
        devices += [Path("/dev", name) for name in ("nvidiactl", "nvidia-uvm", f"nvidia{gpu_minor}")]
    return [device for device in devices if device.exists()]


def _links_to_the_toolkit(cuda_home: Path) -> list[Path]:
    """TileLang looks for nvcc by itself, under a name that is usually a link."""
    # Python's packages would be readable there too, where nothing that is hidden among them is covered.
    if any(Path(folder).resolve().is_relative_to(cuda_home) for folder in sys.path):
        return []
    names = map(Path, filter(None, (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")))
    return [name for name in names if name.is_absolute() and name.resolve() == cuda_home]


def _driver_folders() -> list[Path]:
    """Container runtimes mount the NVIDIA driver in places of their own, and tell the dynamic linker."""
    cache = Path("/etc/ld.so.cache")
    found = re.findall(rb"(/[^\0]*)/libcuda\.so\.1\0", cache.read_bytes()) if cache.exists() else []
    return [Path(os.fsdecode(folder)) for folder in found]


def _outermost(paths: Iterable[Path]) -> list[Path]:
    existing = {path for path in paths if os.path.exists(path)}
    return sorted(path for path in existing if not existing.intersection(path.parents))
