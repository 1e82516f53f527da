"""First contact with a server. Its terms apply, and a client that names others is refused."""

import logging
from collections.abc import Mapping
from contextlib import closing
from http import HTTPStatus
from typing import Any

from pydantic import ValidationError

from agent_env.errors import InputError, SetupError
from agent_env.remote.client import HttpClient, Unanswered
from agent_env.remote.wire import ServerInfo, flat, what_shapes_a_verdict
from agent_env.version import JUDGE_RULES, VERSION

log = logging.getLogger("agent_env")


def agree(url: str, named: Mapping[str, Any]) -> ServerInfo:
    """`named` holds the terms that the caller chose. There is one try, so that a wrong URL shows at once."""
    with closing(HttpClient(url)) as client:
        try:
            info = fetch_info(client)
        except Unanswered as failure:
            hint = ". Is that the URL of `agent-env serve`?" * (failure.status in (None, HTTPStatus.NOT_FOUND))
            raise (SetupError if failure.may_pass else InputError)(f"the server at {url} {failure}{hint}") from None
    theirs = flat(info.terms.model_dump() | {"limits": dict(info.terms.limits)})
    if clashes := [f"{name}={theirs[name]}, not {value}" for name, value in named.items() if theirs[name] != value]:
        raise InputError(
            f"the server at {url} scores with {', and '.join(clashes)}. Start it with that, or use its terms."
        )
    if info.version != VERSION:
        log.warning("The server has version %s, and this client %s: a prompt may differ.", info.version, VERSION)
    if info.judge_rules != JUDGE_RULES:
        log.warning(
            "The server judges by version %d of the rules, and this client's prompt states version %d. "
            "Upgrade the older of the two, or rewards may not be those that the prompt promises.",
            info.judge_rules,
            JUDGE_RULES,
        )
    return info


def fetch_info(client: HttpClient) -> ServerInfo:
    try:
        return ServerInfo.model_validate_json(client.get("/v1/info"))
    except ValidationError:
        raise Unanswered(f"is not one that version {VERSION} of agent-env can use", HTTPStatus.OK) from None


def changes(before: ServerInfo, now: ServerInfo) -> str:
    old, new = (
        what_shapes_a_verdict(info.version, info.judge_rules, info.terms, info.machine) for info in (before, now)
    )
    return ", ".join(
        f"{name} was {old[name]} and is {new[name]}" for name in old if new.get(name, old[name]) != old[name]
    )
