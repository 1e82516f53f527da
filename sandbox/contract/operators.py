"""The base of everything that watches or changes PyTorch's operators as they run."""

from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode


def name_of(operator: Any) -> str:
    """The same for its form that works in place."""
    return str(operator.overloadpacket.__name__).removesuffix("_")


class OperatorMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would import the compiler, which takes seconds
