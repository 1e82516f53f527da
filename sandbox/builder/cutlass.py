"""Puts the headers of CUTLASS and CuTe, from the package `nvidia-cutlass`, within reach of the builds that use them."""

import importlib.util
import re
from pathlib import Path

from agent_env.sandbox.contract.builds import BuildRequest

INCLUDE = re.compile(r'#\s*include\s*[<"](cutlass|cute)/')
FOLDERS = ("source/include", "source/tools/util/include")


def uses_cutlass(request: BuildRequest) -> bool:
    return any(INCLUDE.search(text) for text in (request.cpp, request.cuda, *request.files.values()))


def with_cutlass_headers(request: BuildRequest) -> BuildRequest:
    """After the submission's own folders, so that a copy which it names still wins."""
    if not (uses_cutlass(request) and (package := importlib.util.find_spec("cutlass_library")) and package.origin):
        return request
    folders = [str(Path(package.origin).parent / folder) for folder in FOLDERS]
    return request.model_copy(update={"include_paths": (*request.include_paths, *folders)})
