"""Turns the bytes of a user's file into text."""

from agent_env.errors import InputError

# The surest first: few files are valid UTF-8 by chance, and nearly all are valid Windows-1252.
ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]
NOT_TEXT = "it is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark"


def decoded(content: bytes) -> str:
    from charset_normalizer import from_bytes  # late, so that importing the package doesn't wait for it

    # With no threshold and in our order, because the library ranks by likeness to prose and so misjudges code.
    matches = from_bytes(content, cp_isolation=ENCODINGS, threshold=float("inf"), preemptive_behaviour=False)
    match = min(matches, key=lambda each: ENCODINGS.index(each.encoding), default=None)
    if match is None or "\0" in str(match)[:8]:
        raise InputError(NOT_TEXT)
    return str(match)
