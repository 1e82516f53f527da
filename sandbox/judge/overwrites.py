"""Finds the inputs that a call changed, and that the reference leaves alone."""

from collections.abc import Iterable

import torch

from agent_env.sandbox.contract.arena import element_bytes, tensor_at
from agent_env.sandbox.contract.messages import TensorPlace
from agent_env.sandbox.judge.draws import Draw
from agent_env.sandbox.judge.reference import Reference
from agent_env.sandbox.judge.tensors import same_bytes


def overwritten_inputs(
    reference: Reference, draw: Draw, published: torch.Tensor, returned: list[torch.Tensor]
) -> list[str]:
    """`published` is the arena's copy of the draw, after the call."""
    if same_bytes(published.view(torch.int64), draw.memory.view(torch.int64)):
        return []
    traits, names, places = reference.traits, reference.input_names, draw.tensor_places()
    # Where the reference puts in a new tensor, to write the old one in place comes to the same.
    replaced = [at for at, path in enumerate(reference.input_paths) if _is_within(path, traits.replaced.values())]
    spared, found = [*traits.written, *traits.returned, *replaced], []
    for at, number in traits.returned.items():
        now = tensor_at(published, places[at])
        if not same_bytes(now, tensor_at(draw.memory, places[at])) and not same_bytes(now, returned[number]):
            found.append(f"The input `{names[at]}` was overwritten with other values than were returned for it.")
    for offset, size in dict.fromkeys((place.offset, place.storage_bytes or 0) for place in places):
        sharing = {
            at: place for at, place in enumerate(places) if (place.offset, place.storage_bytes) == (offset, size)
        }
        writable = [at for at in sharing if at in spared]
        if any(element_bytes(sharing[at]) == size for at in writable):
            continue
        now, was = published[offset : offset + size], draw.memory[offset : offset + size]
        if writable:
            now = now.clone()
            for at in writable:
                _within(now, sharing[at]).copy_(_within(was, sharing[at]))
        if same_bytes(now, was):
            continue
        hit = [at for at, place in sharing.items() if not same_bytes(_within(now, place), _within(was, place))]
        found += [f"The input `{names[at]}` was overwritten. The reference leaves it as it is." for at in hit]
        if not hit:
            found.append(f"Memory between the elements of `{names[min(sharing)]}` was overwritten. Mind its strides.")
    return found


def _is_within(path: tuple[str, ...], parts: Iterable[tuple[str, ...]]) -> bool:
    return any(path[: len(part)] == part for part in parts)


def _within(storage: torch.Tensor, place: TensorPlace) -> torch.Tensor:
    return tensor_at(storage, place, -place.offset)
