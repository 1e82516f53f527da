"""What a kernel's author needs to know of the processor."""

import re
from contextlib import suppress
from pathlib import Path

# The vector and matrix extensions of x86 and of Arm, as Linux spells them.
EXTENSION = re.compile(r"sse4_2|avx\w*|fma|f16c|bmi2|amx_\w+|asimd\w*|sve\w*|sme2?|bf16|i8mm")


def instruction_sets(cpuinfo: str) -> tuple[str, ...]:
    flags = re.search(r"^(?:flags|Features)\s*: (.*)", cpuinfo, re.MULTILINE)
    return tuple(filter(EXTENSION.fullmatch, flags[1].split())) if flags else ()


def data_caches(core: Path) -> tuple[str, ...]:
    """Of a core's folder in /sys, such as `L2 2048 KiB`. Some virtual machines list none."""
    caches = []
    for folder in sorted(core.glob("cache/index*")):
        with suppress(OSError):
            level, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
            if kind != "Instruction":
                caches.append(f"L{level} {size.replace('K', ' KiB')}")
    return tuple(caches)
