"""`agent-env rescore`."""


def rescore() -> None:
    raise NotImplementedError
