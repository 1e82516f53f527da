"""Plays one episode: asks the model, runs its calls, and names why it ended."""

import hashlib
from dataclasses import dataclass

from agent_env.episode import Episode, Step, is_measured
from agent_env.records import EpisodeRules
from agent_env.rollouts.client import APIS, ModelClient, OutOfTime
from agent_env.rollouts.code_blocks import submitted_code
from agent_env.rollouts.failures import ApiFailure
from agent_env.rollouts.history import History
from agent_env.rollouts.notices import Notices, one_line
from agent_env.rollouts.options import Policy
from agent_env.rollouts.replies import Call, Json, ModelRequest, Reply
from agent_env.rollouts.stops import Stop
from agent_env.rollouts.summary import RolloutStats
from agent_env.runs.records import NOT_THE_MODELS_FAULT, StoredEpisode, StoredSubmission
from agent_env.tools.schemas import SUBMIT

CUT_ANSWER = "Error: the reply was cut off, so this call was not run."
UNRUN_ANSWER = "Error: the episode has ended, so this call was not run."
UNPARSED_ANSWER = (
    "Error: your tool call could not be parsed, so it was not run. No submission was spent. "
    "Call the tool again, with arguments that are valid JSON."
)
NO_PARSER = (
    "The server left a tool call in the text of a reply. Is its tool parser on? vLLM needs --enable-auto-tool-choice "
    "and --tool-call-parser, SGLang --tool-call-parser, and llama.cpp --jinja. "
    "For a model that makes no tool calls, pass --no-tool-calls."
)
CONTROL = ({"role": "user", "content": "Call the tool get_gpu_specs now."},)
CONTROL_TOKENS, CONTROL_AT_LEAST_S = 16, 10.0


@dataclass(frozen=True)
class RolloutContext:
    """What the episodes of a run have in common."""

    policy: Policy
    rules: EpisodeRules
    client: ModelClient
    stats: RolloutStats
    notices: Notices


class AgentLoop:
    def __init__(
        self, episode_id: str, episode: Episode, prompt: list[dict[str, str]], context: RolloutContext
    ) -> None:
        self._id, self._episode, self._context, self._policy = episode_id, episode, context, context.policy
        tools = episode.tools if context.policy.tool_calls else []
        self._history = History(prompt, [tool["function"]["name"] for tool in tools])
        self._tools = [_strict(tool) if context.policy.strict_tools else tool for tool in tools]
        self._tokens_left, self._seconds_left = context.policy.max_episode_tokens, context.policy.max_episode_s

    async def play(self) -> Stop:
        while not (stop := self._limit_reached() or await self._take_turn()):
            pass
        return stop

    def record(self, stop: Stop) -> StoredEpisode:
        task, history = self._episode.task, self._history
        measured = is_measured(self._episode) and stop.reason not in NOT_THE_MODELS_FAULT
        return StoredEpisode(
            id=self._id,
            group_id=task.id,
            task_id=task.id,
            task_sha256=task.sha256,
            model=self._policy.model,
            messages=tuple(history.messages),
            tools=tuple(self._tools),
            turns=tuple(history.turns),
            submissions=tuple(history.submissions),
            pay=self._context.rules.pay,
            stop_reason=stop.reason,
            detail=stop.detail,
            outcome="measured" if measured else "unmeasured",
        )

    def _limit_reached(self) -> Stop | None:
        if self._episode.done:
            return Stop("budget_spent")
        if len(self._history.turns) == self._policy.max_turns:
            return Stop("turn_limit")
        if self._tokens_left is not None and self._tokens_left < APIS[self._policy.api].FEWEST_TOKENS:
            return Stop("token_limit")
        if self._seconds_left is not None and self._seconds_left <= 0:
            return Stop("time_limit")
        return None

    async def _take_turn(self) -> Stop | None:
        history = self._history
        wanted = min(filter(None, (self._policy.max_tokens, self._tokens_left)), default=None)
        request = ModelRequest(history.messages, history.items, self._tools, wanted, self._seed())
        try:
            with self._context.stats.counting("generating"):
                reply, seconds, cap = await self._context.client.ask(request, self._seconds_left)
        except OutOfTime:
            return await self._after_the_time_limit()
        except ApiFailure as failure:
            return self._stop_for(failure)
        if_cut = Stop("token_limit" if cap and cap == self._tokens_left else "cut_off")
        self._charge(reply, seconds, cap)
        self._note_what_is_missing(reply)
        # Some models call tools that they were never offered.
        reply = reply if self._policy.tool_calls else reply.without_calls()
        calls = history.add_reply(reply, seconds, cut=(cut := reply.is_cut(cap)))
        if cut:
            for call in calls:
                history.answer(call, CUT_ANSWER)
            return if_cut
        if not (self._policy.tool_calls or reply.refused) and (code := submitted_code(reply)):
            return await self._submit_block(code)
        return await self._run(calls) if calls else await self._after_no_call(reply)

    def _stop_for(self, failure: ApiFailure) -> Stop:
        if failure.kind == "cut_call":
            return Stop("cut_off", failure.detail)
        # Before its first reply the model has had no part in the length.
        if failure.kind == "context_overflow" and self._history.turns:
            return Stop("context_overflow", failure.detail)
        return Stop("api_error", failure.detail, of_the_task=failure.kind in ("flagged", "context_overflow"))

    async def _run(self, calls: list[Call]) -> Stop | None:
        stop = None
        for call in calls:
            if stop:
                self._history.answer(call, UNRUN_ANSWER)
            else:
                stop = await self._run_one(call)
        return stop

    async def _run_one(self, call: Call) -> Stop | None:
        with self._context.stats.counting("scoring"):
            step = await self._episode.acall(call.name, call.arguments)
        self._history.answer(call, step.observation)
        self._history.turns[-1] = self._history.turns[-1].with_cost(step.cost)
        return self._keep_submission(step, call.id)

    async def _submit_block(self, code: str) -> Stop | None:
        with self._context.stats.counting("scoring"):
            step = await self._episode.acall(SUBMIT, {"kernel_code": code})
        self._history.tell(step.observation)
        return self._keep_submission(step, None)

    def _keep_submission(self, step: Step, call_id: str | None) -> Stop | None:
        if not step.verdict:
            return None
        code, message = self._episode.submissions[-1].kernel_code, self._history.turns[-1].message
        self._history.submissions.append(
            StoredSubmission(kernel_code=code, verdict=step.verdict, message=message, call_id=call_id)
        )
        # The reward is None from here on, so more turns would only cost tokens.
        if step.status in ("infra_error", "task_error"):
            return Stop("task_error" if step.status == "task_error" else "scorer_error", one_line(step.verdict.cause))
        return None

    async def _after_the_time_limit(self) -> Stop:
        """A stalled server must not cost the model a 0, and writing on and on must not spare it one."""
        within_s = max(self._policy.max_episode_s or 0, CONTROL_AT_LEAST_S)
        if await self._control(CONTROL_TOKENS, within_s):
            return Stop("time_limit")
        return Stop("api_error", f"no reply in the episode's time, nor to a request for {CONTROL_TOKENS} tokens")

    async def _after_no_call(self, reply: Reply) -> Stop | None:
        if reply.refused:
            return Stop("refusal")
        if not self._history.turns[-1].calls_in_text:
            return Stop("model_stopped" if reply.text.strip() else "empty_reply")
        # Once the parser is known to work, a call that it can't read is the model's fault, and no way out of a 0.
        if reply.invalid_json_in_text or await self._parser_works():
            self._history.tell(UNPARSED_ANSWER)
            return None
        return Stop("call_in_text", NO_PARSER)

    async def _parser_works(self) -> bool:
        if not self._context.client.has_parsed_a_call:
            await self._control(self._policy.max_tokens or self._policy.max_episode_tokens, self._policy.max_episode_s)
        return self._context.client.has_parsed_a_call

    async def _control(self, cap: int | None, within_s: float | None) -> bool:
        with self._context.stats.counting("generating"):
            return await self._context.client.control(
                ModelRequest(CONTROL, {}, self._tools, cap, self._seed()), within_s
            )

    def _charge(self, reply: Reply, seconds: float, cap: int | None) -> None:
        if self._tokens_left is not None and cap:
            self._tokens_left -= cap if reply.completion_tokens is None else reply.completion_tokens
        if self._seconds_left is not None:
            self._seconds_left -= seconds

    def _note_what_is_missing(self, reply: Reply) -> None:
        once = self._context.notices.once
        if self._policy.max_episode_tokens and reply.completion_tokens is None:
            once("usage", "A reply came without a count of its tokens. Each such reply is charged its whole cap.")
        if self._policy.logprobs and not reply.logprobs:
            once("logprobs", "A reply came without logprobs.")
        if self._policy.token_ids and not (reply.token_ids and reply.prompt_token_ids):
            once("token_ids", "A reply came without the token ids of its prompt or its text.")

    def _seed(self) -> int | None:
        """One seed for all would make the samples of a task the same. 31 bits fit every server."""
        if self._policy.seed is None:
            return None
        name = f"{self._policy.seed} {len(self._history.turns)} {self._id}"
        return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) >> 1


def _strict(tool: Json) -> Json:
    """Strict mode has no optional arguments."""
    parameters = tool["function"]["parameters"]
    required = {"required": list(parameters["properties"])}
    return tool | {"function": tool["function"] | {"parameters": parameters | required, "strict": True}}
