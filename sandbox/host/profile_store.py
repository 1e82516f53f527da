"""Keeps task profiles outside of any worker, so that all workers agree on a task. The first entry for a key stands."""

import hashlib
import threading
from pathlib import Path
from typing import Protocol

from cachetools import LRUCache

from agent_env.records import Reuse
from agent_env.sandbox.contract.disk_cache import DiskCache
from agent_env.sandbox.host.local import cache_folder

FORMAT, DISK_MB, MEMORY_MB = 1, 1024, 256
CHECKSUM_BYTES = hashlib.sha256().digest_size


class ProfileStore(Protocol):
    def get(self, key: str) -> bytes | None: ...

    def add(self, key: str, entry: bytes) -> bytes:
        """The entry that stands, which is another if another worker came first."""


def machine_store(reuse: Reuse) -> ProfileStore:
    return DiskStore(cache_folder()) if reuse == "all" else MemoryStore()


class MemoryStore:
    """For the workers of one executor."""

    def __init__(self) -> None:
        self._entries = LRUCache[str, bytes](MEMORY_MB << 20, getsizeof=len)
        self._lock = threading.Lock()

    def get(self, key: str) -> bytes | None:
        with self._lock:
            return self._entries.get(key)

    def add(self, key: str, entry: bytes) -> bytes:
        with self._lock:
            return self._entries.setdefault(key, entry) if len(entry) <= self._entries.maxsize else entry


class DiskStore:
    """For all processes that share a cache folder. With a full disk, the workers of one executor still agree."""

    def __init__(self, cache: Path) -> None:
        self._disk, self._memory = DiskCache(cache / f"profiles-{FORMAT}", DISK_MB), MemoryStore()

    def get(self, key: str) -> bytes | None:
        if (data := self._disk.get(key)) is not None:
            checksum, entry = data[:CHECKSUM_BYTES], data[CHECKSUM_BYTES:]
            if checksum == hashlib.sha256(entry).digest():
                return entry
            # Or a damaged profile would make its task unfit for good.
            self._disk.discard(key)
        return self._memory.get(key)

    def add(self, key: str, entry: bytes) -> bytes:
        if first := self.get(key):
            return first
        self._disk.add(key, hashlib.sha256(entry).digest() + entry)
        return self.get(key) or self._memory.add(key, entry)
