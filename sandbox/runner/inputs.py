"""The arguments of each call, as views of the arena."""

import pickle
from typing import Any

from agent_env.sandbox.contract.arena import Arena, tensors_at
from agent_env.sandbox.contract.messages import ArenaPlan
from agent_env.sandbox.contract.trees import renewed


class ArenaInputs:
    def __init__(self, arena: Arena, plan: ArenaPlan) -> None:
        self._arena, self._plan = arena, plan
        self._views: dict[int, tuple[bytes, Any]] = {}

    def of_call(self, call: int, pickled_places: bytes) -> Any:
        if not pickled_places:
            return ()
        if self._views.get(call, (b"",))[0] != pickled_places:
            views = tensors_at(self._arena.memory, pickle.loads(pickled_places), call * self._plan.input_bytes)
            self._views[call] = pickled_places, views
        # New values come in new tensor objects, since an honest model may key a cache on those.
        return renewed(self._views[call][1])

    def forget(self) -> None:
        self._views.clear()
