"""A rollout's options: how the server is reached, which may change on resuming, and how the model plays."""

from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, JsonValue, SecretStr, ValidationError, field_validator, model_validator

from agent_env.errors import InputError
from agent_env.records import Record

Api = Literal["chat", "responses"]
TokensField = Literal["max_tokens", "max_completion_tokens"]
# The rollout has to know these, or reads replies in a way that they would break.
NOT_IN_EXTRA_BODY = {
    **dict.fromkeys(("messages", "input", "tools", "previous_response_id"), "the episode sets it"),
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "use the option max_tokens"),
    **dict.fromkeys(("stream", "background"), "replies are read whole"),
    "model": "use the option model",
    "n": "use the option samples",
    "seed": "use the option seed, which gives each sample its own",
}


class _Options(Record):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="wrap")
    @classmethod
    def _in_one_line(cls, given: Any, validate: Any) -> Any:
        try:
            return validate(given)
        except ValidationError as error:
            # Without the value, which may be a key.
            fault = error.errors()[0]
            name = fault["loc"][0] if fault["loc"] else cls.__name__
            raise InputError(f"{name}: {fault['msg'].removeprefix('Value error, ')}") from None


class Endpoint(_Options):
    """How the server is reached. None of it is stored, so all of it may change when a run is resumed."""

    base_url: str = Field(repr=False, description="such as http://localhost:8000/v1")
    api_key: SecretStr | None = Field(default=None, description="by default OPENAI_API_KEY, else a dummy")
    headers: dict[str, SecretStr] = Field(default={})
    concurrency: int = Field(default=32, gt=0, le=1000, description="episodes at once, up to the SDK's pool")
    retries: int = Field(default=8, ge=0, description="for each request")
    request_timeout_s: float = Field(default=3600, gt=0)

    @field_validator("base_url")
    @classmethod
    def _is_a_url(cls, url: str) -> str:
        parts = urlsplit(url := url.strip())
        try:
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
        except ValueError:
            usable = False
        if not usable:
            raise ValueError("it must look like http://localhost:8000/v1")
        if parts.path.rstrip("/").endswith(("/completions", "/responses")):
            raise ValueError("it must end before /chat/completions or /responses, as http://localhost:8000/v1 does")
        return url


class Policy(_Options):
    """The model and how it plays. It is stored with the run, and must stay the same when that is resumed."""

    model: str = Field(min_length=1)
    api: Api = "chat"
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, gt=0, le=1)
    seed: int | None = Field(default=None, description="each request gets its own, derived from this")
    extra_body: dict[str, JsonValue] = Field(default={}, description="added to every request")
    max_tokens: int | None = Field(default=None, gt=0, description="for one reply")
    max_tokens_field: TokensField = "max_tokens"
    max_turns: int | None = Field(
        default=None, gt=0, description="by default twice the submissions, plus four and added tools' budgets"
    )
    max_episode_tokens: int | None = Field(default=None, ge=16, description="for an episode's replies together")
    max_episode_s: float | None = Field(default=None, gt=0, description="for an episode's replies together")
    send_reasoning: bool = Field(default=True, description="it is stored either way")
    tool_calls: bool = Field(default=True, description="without them, a reply's last code block is its submission")
    strict_tools: bool = False
    logprobs: bool = False
    token_ids: bool = False
    system_template: str | None = Field(default=None, description="Jinja text that replaces the system message")
    task_template: str | None = Field(default=None, description="Jinja text that replaces the user's message")

    @field_validator("extra_body")
    @classmethod
    def _leaves_the_loop_alone(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for key in sorted(body.keys() & NOT_IN_EXTRA_BODY):
            raise ValueError(f"it can't hold {key}: {NOT_IN_EXTRA_BODY[key]}")
        return body

    @field_validator("system_template", "task_template")
    @classmethod
    def _as_if_saved_on_linux(cls, text: str | None) -> str | None:
        return text and text.removeprefix("\N{BYTE ORDER MARK}").replace("\r\n", "\n")

    @model_validator(mode="after")
    def _fits_the_api(self) -> Self:
        if self.token_ids and self.api == "responses":
            raise InputError("token_ids needs the chat API: the Responses API has no field for them")
        if self.strict_tools and not self.tool_calls:
            raise InputError("strict_tools constrains tool calls, so leave it out for a model that makes none")
        return self
