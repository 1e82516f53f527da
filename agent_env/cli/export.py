"""`agent-env export`."""


def export() -> None:
    raise NotImplementedError
