"""Finds NVIDIA's profiler and sanitizer, which lie outside the folders that a sandboxed process may read."""

import re
import shutil
from pathlib import Path

from agent_env.sandbox.contract.scripts import Observer

# `bin/` of the toolkit only has scripts that look for these.
PATTERNS: dict[Observer, tuple[str, ...]] = {
    "ncu": ("{cuda}/nsight-compute*/ncu", "/opt/nvidia/nsight-compute/*/ncu", "{cuda}/nsight-compute/*/ncu"),
    "compute-sanitizer": ("{cuda}/compute-sanitizer/compute-sanitizer",),
}


def find_observers(cuda_home: Path | None) -> dict[Observer, Path]:
    """The newest of each. The whole folder of each is opened to scripts, so it must be one that the tool has alone."""
    found: dict[Observer, Path] = {}
    for name, patterns in PATTERNS.items() if cuda_home else ():
        paths = [path for each in patterns for path in Path("/").glob(each.format(cuda=cuda_home).lstrip("/"))]
        if (on_path := shutil.which(name)) and re.search("nsight-compute|compute-sanitizer", _folder_of(on_path)):
            paths.append(Path(on_path))
        if paths:
            found[name] = max((path.resolve() for path in paths), key=_version)
    return found


def _folder_of(program: str) -> str:
    return str(Path(program).resolve().parent)


def _version(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path.parent.name)]
