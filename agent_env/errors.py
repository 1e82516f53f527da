"""The errors that a caller can mend. A submission's failure is a verdict, never an exception."""

from typing import Self

from pydantic import ValidationError


class AgentEnvError(Exception):
    """The message is one line that names the cause."""


class InputError(AgentEnvError):
    """A file, id or option is wrong."""

    @classmethod
    def from_validation(cls, error: ValidationError) -> Self:
        fault = error.errors()[0]
        return cls(f"{fault['loc'][-1]} can't be {fault['input']!r}: {fault['msg']}")


class SetupError(AgentEnvError):
    """This machine lacks something that scoring needs."""
