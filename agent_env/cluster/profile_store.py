"""Shares task profiles between a cluster's nodes, through its head, which outlives all of them."""

from contextlib import suppress

import ray
from ray.exceptions import RayError
from ray.experimental import internal_kv

from agent_env.records import Reuse
from agent_env.sandbox.host.profile_store import machine_store

NAMESPACE = "agent-env-profiles"


class ClusterStore:
    """A node keeps a copy too, with which it seeds the next cluster, and gets by while the head doesn't answer."""

    def __init__(self, reuse: Reuse) -> None:
        self._own = machine_store(reuse)
        # To measure afresh is to share nothing with earlier Ray jobs.
        self._scope = "all" if reuse == "all" else ray.get_runtime_context().get_job_id()

    def get(self, key: str) -> bytes | None:
        if shared := self._shared(key):
            return shared
        return (own := self._own.get(key)) and self.add(key, own)

    def add(self, key: str, entry: bytes) -> bytes:
        with suppress(RayError):
            internal_kv._internal_kv_put(f"{self._scope}/{key}", entry, overwrite=False, namespace=NAMESPACE)
        shared = self._shared(key)
        own = self._own.add(key, shared or entry)
        return shared or own

    def _shared(self, key: str) -> bytes | None:
        with suppress(RayError):
            entry: bytes | None = internal_kv._internal_kv_get(f"{self._scope}/{key}", namespace=NAMESPACE)
            return entry
        return None
