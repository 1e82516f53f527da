"""The named sizes of generated tasks, and products of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple


@dataclass(frozen=True)
class Size:
    """Stays symbolic, since a task's numbers are chosen after its code is written."""

    names: tuple[str, ...] = ()
    factor: Fraction = Fraction(1)

    def __mul__(self, other: "Size | int") -> "Size":
        other = size_of(other)
        return Size(self.names + other.names, self.factor * other.factor)

    def __floordiv__(self, divisor: int) -> "Size":
        return Size(self.names, self.factor / divisor)

    def __str__(self) -> str:
        above, below = self.factor.numerator, self.factor.denominator
        return " * ".join([str(above)] * (above != 1 or not self.names) + [*self.names]) + f" // {below}" * (below > 1)

    def at(self, values: Mapping[str, int]) -> float:
        return math.prod(values[name] for name in self.names) * self.factor.numerator / self.factor.denominator


Shape = tuple[Size | int, ...]


def size_of(size: Size | int) -> Size:
    return size if isinstance(size, Size) else Size((), Fraction(size))


def elements(shape: Shape) -> Size:
    return math.prod(shape, start=Size())  # type: ignore[return-value]


class Dim(NamedTuple):
    usual: tuple[int, ...]
    odd: tuple[int, ...]
    """Such as no tile divides."""
    small: tuple[int, ...]


# A task has one of these, and it is raised until there is enough work. The values are for the small size.
SCALED = {"num_tokens": (67, 96, 131), "batch": (3, 4, 5), "num_rows": (67, 96, 131), "num_nodes": (53, 64, 97)}
DIMS = {
    "hidden_size": Dim((256, 512, 768, 1024, 1536, 2048, 2560, 4096, 5120), (200, 777, 1000, 2050, 3001), (48, 72, 83)),
    "inner_size": Dim((512, 1024, 2048, 2816, 4096, 5632), (600, 1365, 2731, 3420), (56, 80, 91)),
    "out_size": Dim((256, 512, 1024, 2048, 4096), (300, 1000, 1283), (40, 64, 77)),
    "feature_size": Dim((32, 64, 128, 256), (50, 75, 100, 300), (24, 32, 43)),
    "num_columns": Dim((512, 1024, 2048, 4096, 11008), (769, 1000, 3001), (48, 72, 83)),
    "num_classes": Dim((1024, 4096, 8192, 32000), (1000, 3129, 21843, 50257), (64, 101)),
    "table_size": Dim((8192, 16384, 32000), (10007, 30522), (50, 211)),
    "bag_size": Dim((4, 8), (3, 5, 7), (3, 4)),
    "num_experts": Dim((16, 32, 64, 128), (24, 60), (12, 16)),
    "num_segments": Dim((256, 1024, 4096), (100, 1001), (7, 12)),
    "rank": Dim((16, 32, 64), (12, 24), (4, 6)),
    "seq_len": Dim((256, 512, 1024, 2048), (197, 577, 1000, 1500), (24, 37, 45)),
    "num_keys": Dim((128, 256, 512, 1024), (77, 257, 729), (20, 29)),
    "max_len": Dim((1024, 2048, 4096, 8192), (1500, 3000, 5003), (40, 53)),
    "num_heads": Dim((8, 16, 32), (6, 12, 20), (2, 3)),
    "num_kv_heads": Dim((2, 4, 8), (3, 5), (2, 3)),
    "head_dim": Dim((64, 128), (40, 72, 80, 96), (16, 24)),
    "degree": Dim((4, 8, 16), (3, 6, 11), (3, 5)),
    "channels": Dim((32, 64, 96, 128, 256), (24, 40, 72, 116), (8, 12)),
    "out_channels": Dim((64, 128, 192, 256), (48, 88, 136), (12, 16)),
    "height": Dim((28, 32, 56, 64, 128), (35, 57, 75, 150), (10, 13)),
    "width": Dim((28, 32, 56, 64, 128), (35, 61, 99, 150), (12, 15)),
}
