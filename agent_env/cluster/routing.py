"""Which actor gets a submission, and which actors are alike. Pure."""

import hashlib
from collections.abc import Sequence

from agent_env.cluster.post import Post
from agent_env.records import Machine
from agent_env.sandbox.host.dispatch import HOME_LEAD


def choose(posts: Sequence[Post], task_sha256: str) -> Post | None:
    """None if all are full.

    Each worker admits a task and times its reference for itself, so a task has a home. Ranking by a hash gives every
    caller the same one, and a node that comes or goes moves no other node's tasks.
    """
    if not (free := [post for post in posts if post.load < post.room]):
        return None
    ranked = sorted(free, key=lambda post: hashlib.sha256(f"{task_sha256} {post.place.name}".encode()).digest())
    least = min(post.load for post in free)
    return next(post for post in ranked if post.load <= least + HOME_LEAD)


def kind_of(machine: Machine) -> str:
    """Machines of one kind build the same code, and give times that can be compared."""
    parts = [f"torch {machine.torch}", machine.compiler]
    if machine.gpu:
        parts += [f"CUDA {machine.cuda}", *[f"Triton {machine.triton}"] * bool(machine.triton)]
    return f"{machine.gpu.name if machine.gpu else machine.cpu} ({', '.join(parts)})"
