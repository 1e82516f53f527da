"""An episode's history: what is sent back to the model, and in the end stored."""

import itertools
import re
from dataclasses import replace

from agent_env.rollouts.replies import Call, Json, Reply
from agent_env.runs.records import StoredSubmission, Turn

# Hosted APIs refuse a history with any other name, which would turn the model's fault into an `api_error`.
TOOL_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)


class History:
    def __init__(self, prompt: list[dict[str, str]], tool_names: list[str]) -> None:
        self._tool_names = tool_names
        self.messages: list[Json] = [*prompt]
        self.items: dict[int, tuple[Json, ...]] = {}
        self.turns: list[Turn] = []
        self.submissions: list[StoredSubmission] = []
        self._call_ids: set[str] = set()

    def add_reply(self, reply: Reply, generation_s: float, *, cut: bool) -> list[Call]:
        """Returns its calls, each with an id of its own."""
        calls = [replace(call, id=self._unique(call.id)) for call in reply.calls]
        # A cut call is kept out of the messages even if it parses, so that no later reader takes it for a submission.
        unusable = [call for call in calls if cut or call.malformed]
        entries = [_entry_of(call, "" if call in unusable else call.arguments) for call in calls]
        index = len(self.messages)
        self.messages.append(reply.message | ({"tool_calls": entries} if entries else {}))
        self.items[index] = reply.items
        turn = Turn(
            message=index,
            finish_reason=reply.finish_reason,
            cut=cut,
            prompt_tokens=reply.prompt_tokens,
            completion_tokens=reply.completion_tokens,
            generation_s=generation_s,
            prompt_token_ids=reply.prompt_token_ids,
            token_ids=reply.token_ids,
            extends_previous=self._is_extended_by(reply),
            logprobs=reply.logprobs,
            malformed_calls=tuple(call.arguments for call in unusable),
            calls_in_text=0 if calls or cut or not self._tool_names else reply.calls_in_text(self._tool_names),
            reasoning_items=tuple(item for item in reply.items if item["type"] == "reasoning"),
        )
        self.turns.append(turn)
        return calls

    def answer(self, call: Call, observation: str) -> None:
        self.messages.append({"role": "tool", "tool_call_id": call.id, "content": observation})

    def tell(self, text: str) -> None:
        self.messages.append({"role": "user", "content": text})

    def _unique(self, given: str) -> str:
        # Nine letters and digits, which is all that Mistral's template takes.
        invented = (f"call{number:05}" for number in itertools.count(len(self._call_ids)))
        chosen = next(each for each in itertools.chain([given], invented) if each and each not in self._call_ids)
        self._call_ids.add(chosen)
        return chosen

    def _is_extended_by(self, reply: Reply) -> bool | None:
        last = self.turns[-1] if self.turns else None
        if not (last and last.prompt_token_ids and last.token_ids and reply.prompt_token_ids):
            return None
        so_far = last.prompt_token_ids + last.token_ids
        return reply.prompt_token_ids[: len(so_far)] == so_far


def _entry_of(call: Call, arguments: str) -> Json:
    name = call.name if TOOL_NAME.fullmatch(call.name) else "unknown_tool"
    function = {"name": name, "arguments": arguments if arguments.strip() else "{}"}
    signature = {"extra_content": call.extra_content} if call.extra_content else {}
    return {"id": call.id, "type": "function", "function": function, **signature}
