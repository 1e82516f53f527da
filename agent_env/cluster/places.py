"""Where a cluster has room for actors, and which of them are alike. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agent_env.records import Machine
from agent_env.sandbox.host.launch import jobs_for

MARK = "kernel_scorer"
"""A custom resource. Where any node has it, only those score, each on that many of its GPUs."""


@dataclass(frozen=True)
class Place:
    node_id: str
    host: str
    number: int
    """Among the places of its node. Ray chooses the GPU."""
    jobs: int
    on_gpu: bool
    marked: bool

    @property
    def name(self) -> str:
        return f"{self.node_id}/{self.number}"

    def __str__(self) -> str:
        return f"{self.host} (node {self.node_id[:8]})"


def places_in(nodes: Sequence[Mapping[str, Any]], on_gpu: bool, marked: bool) -> list[Place]:
    """`nodes` are as `ray.nodes` gives them."""
    places = []
    for node in nodes:
        resources = node["Resources"]
        room = int(resources.get("GPU", 0)) if on_gpu else 1
        count = min(room, int(resources.get(MARK, 0))) if marked else room
        for number in range(count if node["Alive"] else 0):
            jobs = jobs_for(room, int(resources.get("CPU", 0)))
            places.append(Place(node["NodeID"], node["NodeManagerAddress"], number, jobs, on_gpu, marked))
    return places


def has_mark(nodes: Sequence[Mapping[str, Any]]) -> bool:
    return any(MARK in node["Resources"] for node in nodes)


def why_none(on_gpu: bool, marked: bool) -> str:
    nodes = f"no living node with the resource {MARK}" if marked else "no living node"
    return f'{nodes} has a GPU (the target "cpu" needs none)' if on_gpu else f"there is {nodes}"


def kind_of(machine: Machine) -> str:
    """Machines of one kind build the same code, and give times that can be compared."""
    parts = [f"torch {machine.torch}", machine.compiler]
    if machine.gpu:
        parts += [f"CUDA {machine.cuda}", *[f"Triton {machine.triton}"] * bool(machine.triton)]
    return f"{machine.gpu.name if machine.gpu else machine.cpu} ({', '.join([*parts, *machine.plugins])})"
