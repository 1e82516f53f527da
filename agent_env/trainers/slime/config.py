"""What `write_config` tells slime's rollout process, through `--custom-config-path`."""

from argparse import Namespace
from typing import Any, Literal

from pydantic import ValidationError

from agent_env.errors import InputError
from agent_env.records import Record

ARGUMENT = "kernel_env"
PACKAGE = "agent_env.trainers.slime"


class SlimeConfig(Record):
    format: Literal[1] = 1
    reward: str
    env: dict[str, Any]
    record: str | None = None
    max_turns: int


def config_of(args: Namespace) -> SlimeConfig:
    if not hasattr(args, ARGUMENT):
        raise InputError(f"slime's arguments have no {ARGUMENT}: pass all of those that write_config returns")
    if args.custom_reward_post_process_path != f"{PACKAGE}.advantages":
        raise InputError(
            f"pass --custom-reward-post-process-path {PACKAGE}.advantages, which masks unmeasured episodes"
        )
    if args.partial_rollout or args.group_rm:
        raise InputError("an episode is played whole and pays itself: leave out --partial-rollout and --group-rm")
    try:
        return SlimeConfig.model_validate(getattr(args, ARGUMENT))
    except ValidationError as error:
        raise InputError(f"{ARGUMENT}: {InputError.from_validation(error)}") from None
