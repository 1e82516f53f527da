"""Tells whether a folder of the header cache still holds what was compiled into it."""

import zlib
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

CHECKSUMS = "checksums.json"
CHUNK = 1 << 20
_LISTING = TypeAdapter(dict[str, int])


def write_checksums(folder: Path) -> None:
    listing = {str(path.relative_to(folder)): _checksum(path) for path in folder.rglob("*") if path.is_file()}
    (folder / CHECKSUMS).write_bytes(_LISTING.dump_json(listing))


def damaged_file(folder: Path) -> Path | None:
    """Reads every byte, since a crash can leave a file with its size and date but without its contents."""
    path = folder / CHECKSUMS
    try:
        for name, checksum in _LISTING.validate_json(path.read_bytes()).items():
            if _checksum(path := folder / name) != checksum:
                return path
    except (OSError, ValidationError):
        return path
    return None


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        for chunk in iter(partial(file.read, CHUNK), b""):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
