"""`agent-env rollout`."""


def rollout() -> None:
    raise NotImplementedError
