"""What is compiled once for a toolchain: precompiled headers, the support library and the list of names.

Nothing here comes from a submission, so it runs unconfined.
"""

import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import FileLock

from agent_env.errors import SetupError
from agent_env.sandbox.builder.flags import STARTING_VARIANTS
from agent_env.sandbox.builder.header_names import LISTED_SOURCES, list_names
from agent_env.sandbox.builder.toolchain import NATIVE, Toolchain
from agent_env.sandbox.contract.checksums import damaged_file, write_checksums

# Each is over half a gigabyte.
MAX_EXTRA_VARIANTS = 6
MAX_TOOLCHAINS = 3
SUPPORT_LIBRARY = "support.so"
Stamps = list[tuple[Path, int, int]]


class Headers:
    """`prebuilt` is a read-only folder of the same layout, which is used where it has what is needed.

    A folder is checked against its checksums at its first use, and again if its files have been touched since.
    """

    def __init__(self, toolchain: Toolchain, cache: Path, prebuilt: Path | None, notify: Callable[[str], None]) -> None:
        self.toolchain, self.notify = toolchain, notify
        self.cache = cache / toolchain.key
        self.cache.mkdir(parents=True, exist_ok=True)
        self.cache.touch()
        self.folders = [prebuilt / toolchain.key, self.cache] if prebuilt else [self.cache]
        self._checked: dict[Path, tuple[Stamps, Path | None]] = {}
        if not all(map(self._exists, ["common", *map(_name, STARTING_VARIANTS)])):
            notify("First run with this torch and compiler: precompiling torch's headers, for a minute or two.")
            _keep_newest(list(cache.iterdir()), MAX_TOOLCHAINS)
        with ThreadPoolExecutor() as pool:
            preludes = pool.map(self.prelude, STARTING_VARIANTS)
            self.support_library = self.common / SUPPORT_LIBRARY
            list(preludes)

    @property
    def common(self) -> Path:
        return self._obtain("common", self._make_common)

    def prelude(self, variant: tuple[str, ...]) -> Path:
        name = _name(variant)
        if variant not in STARTING_VARIANTS and not self._exists(name):
            self.notify(f"First build with {' '.join(variant)}: precompiling torch's headers for these flags.")
            extras = set(self.cache.glob("prelude*")) - {self.cache / _name(each) for each in STARTING_VARIANTS}
            _keep_newest(list(extras), MAX_EXTRA_VARIANTS - 1)
        folder = self._obtain(name, partial(self._precompile, variant))
        # Its time says when it was last used. A prebuilt one is read-only, and is never evicted.
        with suppress(OSError):
            os.utime(folder)
        return folder / "native/prelude.h"

    def _exists(self, name: str) -> bool:
        return any((folder / name).is_dir() for folder in self.folders)

    def _find(self, name: str) -> Path | None:
        return next((folder / name for folder in self.folders if not self._damage_in(folder / name)), None)

    def _damage_in(self, folder: Path) -> Path | None:
        stamps = _stamps_of(folder)
        if folder not in self._checked or self._checked[folder][0] != stamps:
            self._checked[folder] = stamps, damaged_file(folder)
        return self._checked[folder][1]

    def _obtain(self, name: str, make: Callable[[Path], None]) -> Path:
        if found := self._find(name):
            return found
        with FileLock(self.cache / f".{name}.lock"):
            if found := self._find(name):
                return found
            for folder in (folder / name for folder in self.folders if (folder / name).is_dir()):
                self.notify(f"{self._damage_in(folder)} is damaged or missing, so its folder is compiled again.")
            draft = self.cache / f".{name}.draft"
            shutil.rmtree(draft, ignore_errors=True)
            shutil.copytree(NATIVE, draft / "native", copy_function=shutil.copyfile)
            make(draft)
            write_checksums(draft)
            for path in (draft, *draft.rglob("*")):
                path.chmod(0o755)
            shutil.rmtree(self.cache / name, ignore_errors=True)
            return draft.rename(self.cache / name)

    def _precompile(self, variant: tuple[str, ...], folder: Path) -> None:
        header = folder / "native/prelude.h"
        command = [*self.toolchain.host_command, *variant, "-x", "c++-header", header, "-o", f"{header}.gch"]
        try:
            _run(
                [
                    self.toolchain.compiler,
                    "-shared",
                    "-fPIC",
                    NATIVE / "instantiate_early.cpp",
                    "-o",
                    folder / "early.so",
                ]
            )
            _run([*command, f"-fplugin={folder}/early.so"])
        except SetupError:
            try:
                _run(command)
            except SetupError:
                # Flags that torch's headers refuse are the submission's to hear about, from its own build.
                if variant in STARTING_VARIANTS and self.toolchain.is_tried:
                    raise

    def _make_common(self, folder: Path) -> None:
        toolchain = self.toolchain
        libraries = [
            "c10",
            "torch_cpu",
            "torch",
            "torch_python",
            *["c10_cuda", "torch_cuda"] * toolchain.torch_has_cuda,
        ]
        command = [*toolchain.host_command, "-O1", "-shared", NATIVE / "heap.cpp", NATIVE / "tracer.cpp"]
        command += ["-o", folder / SUPPORT_LIBRARY]
        command += [f"-L{toolchain.torch_libraries}", "-Wl,--no-as-needed", *(f"-l{name}" for name in libraries)]
        try:
            _run([*command, NATIVE / "binding.cpp"])
            self._list_names(folder)
        except SetupError:
            if toolchain.is_tried:
                raise
            # Stock builds need no binding.
            _run(command)

    def _list_names(self, folder: Path) -> None:
        toolchain = self.toolchain
        for name, headers in LISTED_SOURCES.items():
            if name.endswith(".cpp"):
                preprocess = [*toolchain.host_command, "-dD"]
            elif toolchain.cuda_home:
                preprocess = [toolchain.nvcc, *toolchain.common_flags, f"-std={toolchain.standard}", "-Xcompiler=-dD"]
            else:
                continue
            (folder / name).write_text("".join(f"#include <{header}>\n" for header in headers))
            names = list_names(_run([*preprocess, "-E", folder / name]))
            (folder / f"{name}.names").write_text(names.model_dump_json())


def _name(variant: tuple[str, ...]) -> str:
    return "prelude" + "".join(variant)


def _stamps_of(folder: Path) -> Stamps:
    # Another worker may be replacing the folder.
    with suppress(OSError):
        return [(path, (status := path.stat()).st_size, status.st_ctime_ns) for path in sorted(folder.rglob("*"))]
    return []


def _keep_newest(folders: list[Path], count: int) -> None:
    for folder in sorted(folders, key=os.path.getmtime, reverse=True)[count:]:
        shutil.rmtree(folder, ignore_errors=True)


def _run(command: Sequence[object]) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if done.returncode:
        reason = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr.strip()[-200:])
        raise SetupError(f"{Path(done.args[0]).name} can't compile torch's headers: {reason}")
    return done.stdout
