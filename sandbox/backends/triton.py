"""Triton, which compiles a kernel in the runner when it is first launched."""

import ast
from pathlib import Path

from agent_env.records import Device
from agent_env.sandbox.backends.base import Backend


class Triton(Backend):
    def needs_gpu(self, source: ast.Module) -> bool:
        """By its imports, since Triton may not be installed where there is no GPU."""
        names = [alias.name for node in ast.walk(source) if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module or "" for node in ast.walk(source) if isinstance(node, ast.ImportFrom)]
        return any(name.partition(".")[0] == "triton" for name in names)

    def has_kernel(self, device: Device) -> bool:
        return any(Path.home().glob(".triton/cache/*"))
