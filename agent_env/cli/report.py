"""`agent-env report`."""


def report() -> None:
    raise NotImplementedError
