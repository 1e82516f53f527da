"""Opens files that may be compressed, and tells their kind from names as users and log rotation leave them."""

import gzip
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

# `run.jsonl.2.gz` and `run.log-20260131` are a `.jsonl` and a `.log`.
AFTER_THE_SUFFIX = re.compile(r"(?:[.-]\d[\d_-]*)?(?:\.gz|\.zst)?$")


def suffix_of(path: Path) -> str:
    """In lower case."""
    return Path(AFTER_THE_SUFFIX.sub("", path.name.lower(), count=1)).suffix


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Whatever the compression, damage is an `OSError`."""
    suffix, damage = path.suffix.lower(), [EOFError, zlib.error]
    opener: Any = gzip.open if suffix == ".gz" else open
    if suffix == ".zst":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        opener, damage = zstd.open, [EOFError, zstd.ZstdError]
    try:
        with opener(path, "rb") as file:
            yield file
    except tuple(damage) as error:
        raise OSError(str(error)) from error
