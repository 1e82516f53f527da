"""The compilers, and the flags that stock load_inline would give them."""

import hashlib
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

from agent_env.errors import SetupError
from agent_env.records import Record
from agent_env.sandbox.contract.builds import MODULE_NAME

NATIVE = Path(__file__).with_name("native")
# Of the folder that `worker.headers` makes for a toolchain.
HEADERS_FORMAT = 1
TRIED_TORCH = ("2.11.", "2.13.")


class Toolchain(Record):
    compiler: str
    compiler_version: str
    cuda_home: Path | None
    nvcc_version: str | None
    torch_version: str
    torch_has_cuda: bool
    torch_libraries: Path
    include_paths: tuple[str, ...]
    standard: str
    nvcc_flags: tuple[str, ...]

    @property
    def key(self) -> str:
        digest = hashlib.sha256(f"{HEADERS_FORMAT} {self.model_dump_json()}".encode())
        for path in sorted(NATIVE.rglob("*.[hc]*")):
            digest.update(path.read_bytes())
        return digest.hexdigest()[:16]

    @property
    def is_tried(self) -> bool:
        return self.torch_version.startswith(TRIED_TORCH)

    @property
    def nvcc(self) -> str:
        return f"{self.cuda_home}/bin/nvcc"

    @property
    def cuda_libraries(self) -> str:
        return f"{self.cuda_home}/{'lib64' if Path(f'{self.cuda_home}/lib64').exists() else 'lib'}"

    @property
    def common_flags(self) -> list[str]:
        flags = [f"-DTORCH_EXTENSION_NAME={MODULE_NAME}", "-DTORCH_API_INCLUDE_EXTENSION_H", *self.missing_cuda_flags]
        return flags + [part for path in self.include_paths for part in ("-isystem", path)]

    @property
    def missing_cuda_flags(self) -> list[str]:
        """A CPU build of torch ships c10's CUDA headers, but not the generated one that they include."""
        return [] if self.torch_has_cuda else ["-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"]

    @property
    def host_command(self) -> list[str]:
        return [self.compiler, *self.common_flags, "-fPIC", f"-std={self.standard}"]


def find_compiler() -> str:
    name = os.environ.get("CXX", "c++")
    if not (path := shutil.which(name)):
        raise SetupError(f"no C++ compiler: {name} is not on the PATH. Install g++, or set CXX.")
    return path


def find_cuda_home() -> Path | None:
    """`nvcc` on the PATH may be a wrapper that lies outside the toolkit, so the headers decide."""
    named = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    candidates = (
        [Path(named)] if named else [Path(shutil.which("nvcc") or "/").resolve().parent.parent, Path("/usr/local/cuda")]
    )
    for home in candidates:
        if (home / "bin/nvcc").exists() and (home / "include/cuda_runtime.h").exists():
            return home.resolve()
    return None


def inspect_toolchain() -> Toolchain:
    import torch
    from torch.utils import cpp_extension

    compiler, cuda_home = find_compiler(), find_cuda_home()
    python_headers = sysconfig.get_path("include", scheme="posix_prefix")
    if not Path(python_headers, "Python.h").exists():
        raise SetupError("Python's C headers are missing. Install python3-dev.")
    # Torch has no constant for the C++ standard that it builds extensions with.
    standard = re.search(r"'-fPIC', '-std=(c\+\+\d+)'", Path(cpp_extension.__file__).read_text())
    # gcc's own order of /usr/include breaks if it is named again.
    cuda_headers = [f"{cuda_home}/include"] if cuda_home and cuda_home != Path("/usr") else []
    return Toolchain(
        compiler=compiler,
        compiler_version=_output(compiler, "--version").splitlines()[0],
        cuda_home=cuda_home,
        nvcc_version=_output(f"{cuda_home}/bin/nvcc", "--version").split(", V")[-1].split()[0] if cuda_home else None,
        torch_version=str(torch.__version__),
        torch_has_cuda=torch.version.cuda is not None,
        torch_libraries=Path(cpp_extension.TORCH_LIB_PATH),
        include_paths=(*cpp_extension.include_paths("cpu"), *cuda_headers, python_headers),
        standard=standard[1] if standard else "c++20",
        nvcc_flags=tuple(cpp_extension.COMMON_NVCC_FLAGS),
    )


def _output(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode or not done.stdout:
        raise SetupError(f"the compiler doesn't work: `{' '.join(command)}` failed")
    return done.stdout
