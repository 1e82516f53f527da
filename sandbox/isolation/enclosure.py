"""Puts around a worker the strongest confinement that this machine allows."""

import os
from dataclasses import dataclass
from pathlib import Path

from agent_env.errors import SetupError
from agent_env.records import Sandbox
from agent_env.sandbox.isolation import keeper, landlock, namespaces, refusal


@dataclass(frozen=True)
class Enclosure:
    sandbox: Sandbox
    namespaces: bool = False
    own_users: bool = False
    scratch_root: Path | None = None
    """Where scratch folders are made, if they are not file systems of their own."""
    notice: str | None = None

    @property
    def layers(self) -> tuple[str, ...]:
        """A process that can't apply one of these doesn't start."""
        in_force = {
            "container": self.sandbox == "docker",
            "namespaces": self.namespaces,
            "users": self.own_users,
            "landlock": landlock.is_usable(),
            "seccomp": True,
        }
        return () if self.sandbox == "none" else tuple(name for name, holds in in_force.items() if holds)


def enclose(sandbox: Sandbox, last_uid: int, cache: Path) -> Enclosure:
    """In the `local` sandbox this returns in a child, and the process that called it only waits for that."""
    if sandbox != "local":
        return Enclosure(sandbox, own_users=sandbox == "docker")
    if not (fault := _fault_of_namespaces(last_uid)):
        return Enclosure(sandbox, namespaces=True, own_users=namespaces.enclose_worker(last_uid))
    if not landlock.is_usable():
        raise SetupError(refusal.nothing_is_left(fault))
    notice = f"Submissions are confined by Landlock and seccomp alone, since namespaces are refused here ({fault})."
    return Enclosure(sandbox, scratch_root=keeper.keep_worker(cache), notice=notice)


def _fault_of_namespaces(last_uid: int) -> str:
    """Tried in a child, since no step can be undone, and machines refuse at different ones.

    Ubuntu grants a user namespace with no rights in it. A container may grant all but a fresh /proc.
    """
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            namespaces.rehearse(last_uid)
            os._exit(0)
        except OSError as error:
            os.write(writing, ": ".join(map(str, filter(None, [error.filename, error.strerror]))).encode())
        except SystemExit as ended:
            os._exit(bool(ended.code))
        finally:
            os._exit(1)
    os.close(writing)
    with open(reading) as told:
        fault = told.read()
    # A seccomp filter may answer with a signal.
    return (fault or "the attempt was killed") if os.waitpid(child, 0)[1] else ""
