"""Plays an episode as one of slime's samples. The model's tokens are kept as they were drawn, and never made anew."""

import logging
import math
import secrets
from argparse import Namespace
from contextlib import suppress
from typing import Any

from agent_env.runs.played import Message, Origin
from agent_env.trainers.episode import TrainerEpisode
from agent_env.trainers.prompts import unpack_task
from agent_env.trainers.recording import record_quietly
from agent_env.trainers.slime.config import config_of
from agent_env.trainers.slime.rewards import OUTCOME_KEY
from agent_env.trainers.worker_env import shared_env
from agent_env.transcripts.text_calls import parse_text_calls

log = logging.getLogger("agent_env")

END_OF_REASONING = "</think>"


async def generate(args: Namespace, sample: Any, sampling_params: dict[str, Any]) -> Any:
    """For `--custom-generate-function-path`. An unmeasured episode gets NaN, since slime would replace a None."""
    from slime.rollout import sample_hooks

    config = config_of(args)
    env = shared_env(config.env, config.reward)
    episode = TrainerEpisode(env, unpack_task(sample.metadata.get("task")))
    # slime tells the step only to its hooks, which come too late to see the episode.
    step = getattr(sample_hooks, "_current_rollout_id", None)
    conversation: list[Message] = [*episode.messages]
    stop = await _play(args, sample, sampling_params, episode, conversation, config.max_turns)
    if sample.status == sample.Status.ABORTED:
        return sample
    outcome = episode.outcome()
    sample.metadata[OUTCOME_KEY] = outcome.model_dump()
    sample.reward, sample.remove_sample = (math.nan, True) if outcome.reward is None else (outcome.reward, False)
    if outcome.reward is None:
        log.warning("An unmeasured episode is masked. %s", outcome.unmeasured_because)
    if config.record:
        origin = Origin(step=step, group=None if sample.group_index is None else str(sample.group_index))
        await record_quietly(env, config.record, "slime", lambda: episode.stored(conversation, origin, stop))
    return sample


async def _play(
    args: Namespace,
    sample: Any,
    sampling_params: dict[str, Any],
    episode: TrainerEpisode,
    conversation: list[Message],
    max_turns: int,
) -> str:
    """Gives the reason why it ended."""
    from slime.rollout import sglang_rollout

    state = sglang_rollout.GenerateState(args)
    # A sample that was aborted comes back with its tokens, and its episode is gone.
    sample.tokens, sample.response, sample.response_length = [], "", 0
    sample.loss_mask = sample.rollout_log_probs = None
    for turn in range(1, max_turns + 1):
        sample.status, written = sample.Status.ABORTED if state.aborted else sample.Status.PENDING, len(sample.response)
        if not state.aborted:
            await sglang_rollout.generate(args, sample, dict(sampling_params))
        last_token = state.tokenizer.decode(sample.tokens[-1:])
        is_special = last_token in state.tokenizer.all_special_tokens
        text = sample.response[written:].removesuffix(last_token * is_special)
        if sample.status != sample.Status.COMPLETED:
            conversation.append({"role": "assistant", "content": text})
            return "cut_off"
        conversation.append(reply := _reply(text))
        answers = await _answers(episode, reply)
        conversation += answers or ()
        if not answers or episode.done or turn == max_turns:
            return "turn_limit" if answers else "model_stopped"
        between = _between_replies(state.tokenizer, answers, args).removeprefix(last_token * is_special)
        tokens = state.tokenizer.encode(between, add_special_tokens=False)
        if sample.response_length + len(tokens) >= sampling_params["max_new_tokens"]:
            sample.status = sample.Status.TRUNCATED
            break
        sample.append_response_tokens(args, tokens=tokens, trainable=False, text=between)
    return "cut_off"


def _reply(text: str) -> Message:
    """A call that the model only thinks about is not run."""
    reasoning, _, said = text.rpartition(END_OF_REASONING)
    content, calls = parse_text_calls(said)
    reply: dict[str, Any] = {"role": "assistant", "content": content.strip()}
    if reasoning := reasoning.strip().removeprefix("<think>").strip():
        reply["reasoning_content"] = reasoning
    return reply | {"tool_calls": [{"function": {"name": call.name, "arguments": call.arguments}} for call in calls]}


async def _answers(episode: TrainerEpisode, reply: Message) -> list[Message] | None:
    """None if the scorer failed, which the episode has noted."""
    with suppress(Exception):
        calls = (call["function"] for call in reply["tool_calls"])
        return [{"role": "tool", "content": await episode.call(call["name"], call["arguments"])} for call in calls]
    return None


def _between_replies(tokenizer: Any, answers: list[Message], args: Namespace) -> str:
    """What the chat template writes from the end of one reply to the start of the next."""
    mark = secrets.token_hex()
    messages = [{"role": "user", "content": "."}, {"role": "assistant", "content": mark}, *answers]
    options = args.apply_chat_template_kwargs or {}
    text: str = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **options)
    return text.partition(mark)[2]
