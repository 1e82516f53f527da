"""The built-in backends, and those that other packages add through an entry point."""

import hashlib
import inspect
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from agent_env.errors import SetupError
from agent_env.sandbox.backends.base import Backend, BuildLog
from agent_env.sandbox.backends.cute_dsl import CuteDsl
from agent_env.sandbox.backends.load_inline import LoadInline
from agent_env.sandbox.backends.tilelang import TileLang
from agent_env.sandbox.backends.triton import Triton
from agent_env.sandbox.contract.builds import LOAD_INLINE

ENTRY_POINT_GROUP = "agent_env.backends"
BUILT_IN: dict[str, type[Backend]] = {
    LOAD_INLINE: LoadInline,
    "triton": Triton,
    "tilelang": TileLang,
    "cute_dsl": CuteDsl,
}


@cache
def backends() -> dict[str, type[Backend]]:
    found = dict(BUILT_IN)
    for entry in _entries():
        if entry.name in found:
            raise SetupError(f"two backends are named {entry.name}. One is {entry.value}.")
        found[entry.name] = _load(entry)
    return found


def plugin_versions() -> tuple[str, ...]:
    """With a hash of each module, since its author changes it more often than its version, and caches must notice."""
    return tuple(
        f"{entry.name} {entry.dist and entry.dist.version} {_hash_of(backends()[entry.name])}" for entry in _entries()
    )


def install_all(builds: BuildLog) -> list[Backend]:
    installed = [kind(name, builds) for name, kind in backends().items()]
    for backend in installed:
        backend.install()
    return installed


@cache
def _entries() -> list[EntryPoint]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name)


def _load(entry: EntryPoint) -> type[Backend]:
    try:
        kind = entry.load()
    except Exception as error:  # importing another package can raise anything
        raise SetupError(f"the backend {entry.name} ({entry.value}) can't be imported: {error!r}") from error
    if not (isinstance(kind, type) and issubclass(kind, Backend)):
        raise SetupError(f"the backend {entry.name} ({entry.value}) is not a subclass of Backend")
    return kind


def _hash_of(kind: type[Backend]) -> str:
    return hashlib.sha256(Path(inspect.getfile(kind)).read_bytes()).hexdigest()[:8]
