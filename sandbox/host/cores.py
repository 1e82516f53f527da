"""Shares out the processor, so that nothing else of any worker runs on the cores that time. Pure.

A GPU's cores follow from its place in the machine. So processes and containers that know nothing of each other keep
apart, as long as they have the same affinity and it has cores enough.
"""

import socket
import zlib
from collections.abc import Sequence

from agent_env.sandbox.contract.caller import Cores
from agent_env.sandbox.host.gpus import Gpu
from agent_env.sandbox.host.topology import Topology

GPU_TIMING_CORES = 4
# The judge and the runner, which both spin during a round.
BUSY_TIMING_CORES = 2
MIN_BUILDING_CORES = 4
Block = tuple[int, ...]


def share_out(topology: Topology, gpus: Sequence[Gpu]) -> list[Cores]:
    """For each GPU's worker, or for the one worker of a machine with none."""
    cores = tuple(number for siblings in topology.physical for number in siblings)
    if not gpus:
        spare = _spare(topology, cores[-1:])
        # Nothing else tells apart the containers of a node.
        turn = zlib.crc32(socket.gethostname().encode())
        building = _within_quota(topology, spare if len(spare) >= MIN_BUILDING_CORES else cores, 1, turn)
        return [Cores(building=building, cpu_target=cores[-1:], gpu_judge=(), gpu_runner=())]
    width = GPU_TIMING_CORES if len(cores) >= GPU_TIMING_CORES * len(gpus) else BUSY_TIMING_CORES
    blocks = [cores[::-1][start : start + width] for start in range(0, max(1, len(cores) - width + 1), width)]
    near, places = _places(topology, gpus)
    wishes = _wishes(blocks, near)
    taken: dict[int, Block] = {}
    for place in sorted(places):
        taken[place] = next((block for block in wishes[place] if block not in taken.values()), wishes[place][0])
    ours = [number for block in taken.values() for number in block]
    # The machine's other GPUs may be scoring too, but a small share of it can't give up cores for them all.
    spare = _spare(topology, [*ours, *(number for wish in wishes for number in wish[0])])
    if len(spare) < max(MIN_BUILDING_CORES, len(cores) // 2):
        spare = _spare(topology, ours)
    # A small machine can't spare the cores that time. There, builds only yield to them.
    spare = spare if len(spare) >= MIN_BUILDING_CORES else cores
    building = _within_quota(topology, spare, BUSY_TIMING_CORES * len(gpus), min(places))
    return [_of_a_gpu(taken[place], building) for place in places]


def _of_a_gpu(block: Block, building: Block) -> Cores:
    half = len(block) // 2
    return Cores(building=building, cpu_target=block[:1], gpu_judge=block[:half] or block, gpu_runner=block[half:])


def _places(topology: Topology, gpus: Sequence[Gpu]) -> tuple[list[frozenset[int]], list[int]]:
    """The cores near each GPU of the machine, and where in that list these GPUs are."""
    if all(gpu.pci_address in topology.gpus for gpu in gpus):
        return list(topology.gpus.values()), [list(topology.gpus).index(gpu.pci_address) for gpu in gpus]
    minors = [gpu.minor for gpu in gpus]
    return [frozenset()] * (max(minors) + 1), minors


def _wishes(blocks: list[Block], near: list[frozenset[int]]) -> list[list[Block]]:
    """For each GPU, the blocks from best to worst. A launch from another socket takes longer."""
    close = [[block for block in blocks if cores.issuperset(block)] or blocks for cores in near]
    turns = [close[:place].count(own) % len(own) for place, own in enumerate(close)]
    return [[*own[turn:], *own[:turn], *blocks] for own, turn in zip(close, turns, strict=True)]


def _spare(topology: Topology, timing: Sequence[int]) -> Block:
    return tuple(number for siblings in topology.physical if set(siblings).isdisjoint(timing) for number in siblings)


def _within_quota(topology: Topology, spare: Block, busy_timing: int, turn: int) -> Block:
    """A cgroup that has spent its quota is frozen as a whole, rounds included. Builds get too few cores for that."""
    if topology.core_count == sum(map(len, topology.physical)):
        return spare
    count = max(1, topology.core_count - busy_timing)
    start = turn * count % len(spare)
    return (spare[start:] + spare[:start])[:count]
