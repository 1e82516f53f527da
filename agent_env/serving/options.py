"""How much a server takes on."""

from pydantic import Field

from agent_env.records import Record


class Bounds(Record):
    """Named as the command's options are."""

    queue: int = Field(default=256, ge=0, description="submissions that may wait, beside those being scored")
    max_episodes: int = Field(default=4096, gt=0)
    idle_timeout: float = Field(default=3600, gt=0, allow_inf_nan=False)
    max_request_mb: int = Field(default=32, gt=0)
    drain_timeout: float = Field(default=600, ge=0)
