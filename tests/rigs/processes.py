"""Watches the processes that a test started."""

import secrets
import time
from contextlib import suppress
from pathlib import Path

from tests.kernels import at_first_call


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def _stat_of(pid):
    """The fields after its name, which may itself hold spaces and brackets."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def parents():
    """Of each living process."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, parent = _stat_of(folder.name)[:2]
            if state != "Z":
                found[int(folder.name)] = int(parent)
    return found


def descendants(pid):
    """From one reading of /proc. With one for each process, a compiler could end before it was found."""
    parent_of, found, generation = parents(), set(), {pid}
    while generation := {child for child, parent in parent_of.items() if parent in generation} - found:
        found |= generation
    return found


def named(name):
    found = []
    for pid in parents():
        with suppress(OSError):
            found += [pid] * (Path(f"/proc/{pid}/comm").read_text().strip() == name)
    return found


def state_of(pid):
    with suppress(OSError):
        return _stat_of(pid)[0]


def start_of(pid):
    return int(_stat_of(pid)[19])


def slow_to_import():
    """A file whose import takes long, and the name that its process takes meanwhile."""
    name = f"test{secrets.token_hex(5)}"
    return f"import ctypes, time\nctypes.CDLL(None).prctl(15, b{name!r})\ntime.sleep(50)", name


def dawdler(seconds):
    """An honest submission that is slow to start, and the name that its process takes meanwhile."""
    name = f"test{secrets.token_hex(5)}"
    return at_first_call(f"import ctypes; ctypes.CDLL(None).prctl(15, b{name!r}); time.sleep({seconds})"), name
