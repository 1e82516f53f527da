"""An agent's files, as far as its log shows them."""

import posixpath
from dataclasses import dataclass, replace

from agent_env.transcripts.blocks import DEFINES_MODEL

MAX_CHARS = 1 << 21


class CannotFollow(Exception):
    """The log doesn't show what a change made of a file."""


@dataclass(frozen=True)
class File:
    text: str | None
    """None once a change could not be followed."""
    is_kernel: bool
    message: int
    """The reply that last changed it."""
    changed: int
    ran: int = 0
    """The numbers of the last calls that changed it and that ran it, from 1. Zero means never."""
    lost_by: str = ""
    earlier: tuple[str | None, ...] = ()


class Files:
    def __init__(self) -> None:
        self.by_path: dict[str, File] = {}
        self.folder, self.message, self.call = "", 0, 0

    def path_of(self, name: str) -> str:
        path = posixpath.normpath(posixpath.join(self.folder, name.replace("\\", "/")))
        if path in self.by_path:
            return path
        # Where the log doesn't give the working directory, tools still name one file both ways.
        if posixpath.isabs(path):
            same = [known for known in self.by_path if path.endswith(f"/{known}")]
        else:
            same = [known for known in self.by_path if posixpath.isabs(known) and known.endswith(f"/{path}")]
        return same[0] if len(same) == 1 else path

    def get(self, name: str) -> File | None:
        return self.by_path.get(self.path_of(name))

    def read(self, name: str) -> str:
        if not (file := self.get(name)) or file.text is None:
            raise CannotFollow
        return file.text

    def write(self, name: str, text: str) -> None:
        if len(text) > MAX_CHARS:
            raise CannotFollow
        old = self.get(name)
        is_kernel = name.endswith(".py") and "ModelNew" in text and bool(DEFINES_MODEL.search(text))
        # The editor that can undo keeps ten versions.
        ran, earlier = (old.ran, (*old.earlier[-9:], old.text)) if old else (0, ())
        self.by_path[self.path_of(name)] = File(text, is_kernel, self.message, self.call, ran, earlier=earlier)

    def see(self, name: str, text: str) -> None:
        """The log shows the whole file. Reading one doesn't make it the agent's work."""
        old = self.get(name)
        self.write(name, text)
        path = self.path_of(name)
        history = (old.message, old.changed, old.earlier) if old else (0, 0, ())
        self.by_path[path] = replace(self.by_path[path], message=history[0], changed=history[1], earlier=history[2])

    def undo(self, name: str) -> None:
        if not (file := self.get(name)) or not file.earlier or (text := file.earlier[-1]) is None:
            raise CannotFollow
        self.write(name, text)
        path = self.path_of(name)
        self.by_path[path] = replace(self.by_path[path], earlier=file.earlier[:-1])

    def copy(self, source: str, target: str) -> None:
        if not (file := self.get(source)):
            raise CannotFollow
        is_kernel = target.endswith(".py") and (file.text is None or bool(DEFINES_MODEL.search(file.text)))
        self.by_path[self.path_of(target)] = replace(file, is_kernel=is_kernel, message=self.message, changed=self.call)

    def delete(self, name: str) -> None:
        path = self.path_of(name)
        self.by_path = {known: file for known, file in self.by_path.items() if not f"{known}/".startswith(f"{path}/")}

    def lose(self, name: str, cause: str, is_kernel: bool = False) -> None:
        old = self.get(name) or File(None, False, 0, 0)
        self.by_path[self.path_of(name)] = File(
            None, old.is_kernel or is_kernel, self.message, self.call, old.ran, old.lost_by or cause
        )

    def mark_as_run(self, path: str) -> None:
        self.by_path[path] = replace(self.by_path[path], ran=self.call)
