"""Asks the model. The only layer that retries, and shared by all episodes of a run."""

import asyncio
import json
import random
import re
import time
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from pydantic import ValidationError

from agent_env.errors import InputError, SetupError
from agent_env.rollouts import chat_api, responses_api
from agent_env.rollouts.credentials import Credentials
from agent_env.rollouts.failures import ApiFailure, failure_of
from agent_env.rollouts.notices import Notices, one_line
from agent_env.rollouts.options import Endpoint, Policy
from agent_env.rollouts.replies import Api, Json, ModelRequest, Reply
from agent_env.rollouts.sdk import Sdk

if TYPE_CHECKING:
    from tenacity import RetryCallState

APIS: dict[str, Api] = {"chat": chat_api, "responses": responses_api}
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 60.0
LONGEST_RETRY_AFTER_S = 3600.0
# For failures that cost a whole generation each time, and for an address that has never answered.
FEW_RETRIES = 2
# How some servers respond to a reply that reaches its cap.
AFTER_A_LOW_CAP = ("cut_call", "rejected")
ESCAPED_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


class OutOfTime(Exception):
    """The episode's own limit passed while the model was writing."""


class Generation(NamedTuple):
    reply: Reply
    seconds: float
    max_tokens: int | None
    """As it was sent, which is less than was asked for if that didn't fit the context."""


class ModelClient:
    def __init__(
        self, sdk: Sdk, endpoint: Endpoint, policy: Policy, credentials: Credentials, notices: Notices, *, proven: bool
    ) -> None:
        """`proven`: the server has accepted this policy before, when the run was started."""
        self.replies = 0
        self.has_parsed_a_call = False
        self._endpoint, self._policy, self._credentials, self._notices = endpoint, policy, credentials, notices
        self._sdk, self._api, self._proven, self._paused_until = sdk, APIS[policy.api], proven, 0.0

    async def ask(self, request: ModelRequest, within_s: float | None) -> Generation:
        """Pauses and failed tries are not the model's, so they count towards no limit.

        An `ApiFailure` ends the episode, and an `AgentEnvError` the run.
        """
        try:
            return await self._ask_what_fits(request, within_s)
        except ApiFailure as failure:
            raise self._final(failure) from None

    async def _ask_what_fits(self, request: ModelRequest, within_s: float | None) -> Generation:
        """Many servers refuse a request whose `max_tokens` could overflow the context, though its prompt fits."""
        prompt_tokens, fits = None, False
        while True:
            try:
                return await self._ask_with_retries(request, within_s)
            except ApiFailure as failure:
                if failure.kind != "context_overflow":
                    raise
                cap, window = request.max_tokens, failure.window
                if window.room is None and cap and cap > self._api.FEWEST_TOKENS and not fits:
                    prompt_tokens, fits = await self._count_prompt(request), True
                room = replace(window, prompt=window.prompt or prompt_tokens).room
                if cap and (room is None or room >= cap):
                    room = cap // 2
                if room is None or room < self._api.FEWEST_TOKENS:
                    raise
                self._notices.once("max_tokens", f"max_tokens is lowered for requests that it doesn't fit: {failure}")
                request = replace(request, max_tokens=room)

    async def _count_prompt(self, request: ModelRequest) -> int | None:
        """By asking for the shortest reply. Raises the overflow if there is no room even for that."""
        try:
            shortest = await self._ask_with_retries(replace(request, max_tokens=self._api.FEWEST_TOKENS), None)
        except ApiFailure as failure:
            if failure.kind not in AFTER_A_LOW_CAP:
                raise
            return None
        return shortest.reply.prompt_tokens

    async def _ask_with_retries(self, request: ModelRequest, within_s: float | None) -> Generation:
        import tenacity  # late, so that the commands that only score run without it

        replies_seen = self.replies

        def restart_the_count_if_queued(state: "RetryCallState") -> None:
            """While other requests get through, a rate limit is a queue and no reason to give up."""
            nonlocal replies_seen
            if _failure_in(state).kind == "rate_limit" and self.replies > replies_seen:
                state.attempt_number = 1
            replies_seen = self.replies

        backoff = tenacity.wait_exponential(multiplier=FIRST_PAUSE_S, max=LONGEST_PAUSE_S)
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(ApiFailure),
            after=restart_the_count_if_queued,
            stop=lambda state: state.attempt_number > self._retries_for(_failure_in(state)),
            wait=lambda state: max(_failure_in(state).retry_after_s or 0, backoff(state) * random.uniform(0.75, 1)),
            before_sleep=self._before_pause,
            sleep=asyncio.sleep,
            reraise=True,
        )
        return await retrying(self._try_once, request, within_s)

    async def control(self, request: ModelRequest, within_s: float | None) -> bool:
        """Whether the server responds, at the first try, to a request that no episode had a part in."""
        try:
            async with asyncio.timeout(within_s):
                reply = await self._send(request)
        except TimeoutError:
            return False
        except ApiFailure as failure:
            return failure.kind in AFTER_A_LOW_CAP
        self.has_parsed_a_call |= bool(reply.calls)
        return True

    async def _try_once(self, request: ModelRequest, within_s: float | None) -> Generation:
        while (pause_s := self._paused_until - time.monotonic()) > 0:
            await asyncio.sleep(_staggered(pause_s))
        started = time.monotonic()
        try:
            async with asyncio.timeout(within_s):
                reply = await self._send(request)
        except TimeoutError:
            raise OutOfTime from None
        except ApiFailure as failure:
            raise failure.reworded(one_line(self._credentials.hide(failure.detail))) from None
        self.replies += 1
        self.has_parsed_a_call |= bool(reply.calls)
        return Generation(reply, time.monotonic() - started, request.max_tokens)

    def _body_of(self, request: ModelRequest) -> Json:
        policy = self._policy
        shared = {"model": policy.model, "temperature": policy.temperature, "top_p": policy.top_p, "seed": request.seed}
        body = shared | self._api.body_of(request, policy)
        return {key: value for key, value in body.items() if value is not None} | policy.extra_body

    async def _send(self, request: ModelRequest) -> Reply:
        raw = await self._sdk.post(self._api.PATH, self._body_of(request))
        reply = self._read(self._credentials.hide_in_reply(raw))
        if fault := reply.servers_fault(request.max_tokens):
            raise ApiFailure("unreadable", f"the reply can't be used: {fault}")
        return reply

    def _read(self, raw: bytes) -> Reply:
        text = raw.decode(errors="replace")
        try:
            # Servers written in Python may send NaN or Infinity, which the SDK refuses to send back.
            document = json.loads(text, parse_constant=lambda _: None)
            if ESCAPED_SURROGATE.search(raw):
                # Half of a pair, as a cut emoji leaves it, can't be sent back.
                document = json.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace"))
        except (ValueError, RecursionError):
            raise ApiFailure("not_json", f"the reply is not JSON: {text}") from None
        # A gateway has sent its 200 before the provider behind it fails.
        if isinstance(document, dict) and (error := document.get("error")):
            code = error.get("code") if isinstance(error, dict) else None
            raise failure_of(code if isinstance(code, int) else 502, text, {})
        try:
            return self._api.reply_in(document)
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"])) or "its body"
            raise ApiFailure("unreadable", f"the reply can't be used: {where}: {fault['msg']}") from None
        except ValueError as error:
            raise ApiFailure("unreadable", f"the reply can't be used: {error}") from None

    def _retries_for(self, failure: ApiFailure) -> int:
        if failure.kind in ("timeout", "not_json", "unreadable") or (
            failure.kind == "unreachable" and not self.replies
        ):
            return min(self._endpoint.retries, FEW_RETRIES)
        return self._endpoint.retries if failure.kind in ("unreachable", "outage", "rate_limit") else 0

    def _before_pause(self, state: "RetryCallState") -> None:
        failure, pause_s = _failure_in(state), state.upcoming_sleep
        if pause_s > LONGEST_RETRY_AFTER_S:
            raise SetupError(f"the server asks for a pause of {pause_s / 3600:.1f} hours ({failure.detail})")
        if self.replies or failure.kind != "unreachable":
            self._notices.once(failure.kind, f"A request failed, and is tried again in {pause_s:.1f} s: {failure}")
        if failure.kind == "rate_limit":
            self._paused_until = max(self._paused_until, time.monotonic() + pause_s)
            state.upcoming_sleep = _staggered(pause_s)

    def _final(self, failure: ApiFailure) -> Exception:
        """What every other request would meet too ends the run."""
        url, untried = self._credentials.shown_url, not (self.replies or self._proven)
        match failure.kind:
            # Once the key has worked, a 403 is more likely a firewall's or a guardrail's view of one request.
            case "denied" | "forbidden" if failure.kind == "denied" or not self.replies:
                return InputError(f"{url} refused the API key ({failure}). Check OPENAI_API_KEY or --api-key.")
            case "not_found":
                what = f"{self._api.PATH} or no model {self._policy.model!r}"
                return InputError(f"{url} has no {what} ({failure}). Check the name, and the URL: most end in /v1.")
            case "quota":
                return SetupError(f"the account's quota at {url} is spent ({failure})")
            case "unreachable" if not self.replies:
                return InputError(f"can't reach {url} ({failure}). Check the URL, and that the server is up.")
            case "rejected" if untried:
                return InputError(f"{url} rejects the request ({failure})")
            case "context_overflow" if untried:
                return InputError(f"the prompt doesn't fit the model's context ({failure}). Serve a longer one.")
            case "not_json" if untried:
                return InputError(f"{url} is not an OpenAI-compatible server ({failure})")
        return failure


def _failure_in(state: "RetryCallState") -> ApiFailure:
    failure = state.outcome.exception() if state.outcome else None
    assert isinstance(failure, ApiFailure)
    return failure


def _staggered(pause_s: float) -> float:
    """So that the episodes which a rate limit has paused don't all ask again at once."""
    return pause_s + random.uniform(0, min(pause_s, FIRST_PAUSE_S))
