"""How fast a device moves bytes and multiplies matrices."""

from agent_env.records import Record

Precision = int
"""The bits of a number: 8, 16, 32 or 64."""


class MemoryLevel(Record):
    """A cache, or the memory itself."""

    behind_bytes: int
    """The size of the caches that are nearer to the cores."""
    bytes_per_us: float


class Rates(Record):
    memory: tuple[MemoryLevel, ...]
    flops_per_us: dict[Precision, float]
    """0 where the device has no such product."""
