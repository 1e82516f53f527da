"""Lets one thread among all workers do a piece of work, with nothing but a store in which the first entry stands.

Time is cut into terms. Whoever has the entry for the present term has the lease, and keeps it by taking the next term
early. If its worker dies, the lease runs out. Clocks that disagree can only cause the work to be done twice.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

AskStore = Callable[[str, bytes | None], bytes | None]
"""From a key and an entry to offer, if any, to the entry that stands."""
TERM_S, RENEWALS_PER_TERM = 5.0, 3


@contextmanager
def lease(ask_store: AskStore, key: str) -> Iterator[bool]:
    """Gives False, at once, if another has it."""
    token, done = secrets.token_bytes(16), threading.Event()

    def claim() -> bool:
        now = int(time.time() // TERM_S)
        return all(ask_store(f"{key} {term}", token) == token for term in (now, now + 1))

    def renew() -> None:
        while not done.wait(TERM_S / RENEWALS_PER_TERM):
            claim()

    if is_ours := claim():
        threading.Thread(target=renew, daemon=True).start()
    try:
        yield is_ours
    finally:
        done.set()
