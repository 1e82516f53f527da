"""A folder of files by key, bounded in size. Processes may share it, and no sandboxed one can see it."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


class DiskCache:
    """With a size of 0 it keeps nothing. A full disk costs the entry, and never a verdict."""

    def __init__(self, folder: Path, max_mb: int) -> None:
        self.folder, self.max_bytes = folder, max_mb << 20
        self._written = self.max_bytes

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):
            if self.max_bytes:
                os.utime(self.folder / key)
                return (self.folder / key).read_bytes()
        return None

    def add(self, key: str, data: bytes) -> None:
        """The first entry for a key stands."""
        if not self.max_bytes:
            return
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.folder) as draft:
                draft.write(data)
                draft.flush()
                os.link(draft.name, self.folder / key)
            self._written += len(data)
            if self._written > self.max_bytes // 16:
                self._trim()

    def discard(self, key: str) -> None:
        with suppress(OSError):
            (self.folder / key).unlink()

    def _trim(self) -> None:
        self._written = total = 0
        entries = []
        for entry in os.scandir(self.folder):
            with suppress(FileNotFoundError):
                entries.append((entry.stat(), entry.name))
        for status, key in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            if (total := total + max(status.st_size, status.st_blksize)) > self.max_bytes:
                self.discard(key)
