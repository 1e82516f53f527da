"""`agent-env rollout`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import SecretStr

from agent_env.cli import common
from agent_env.cli.episode_options import EpisodeOptions, takes_episode_options
from agent_env.cli.task_choice import PANEL, TaskChoice, takes_task_options
from agent_env.env import settings_of
from agent_env.errors import InputError
from agent_env.rollouts import launch
from agent_env.rollouts.options import Api, Endpoint, Policy, TokensField
from agent_env.rollouts.summary import RolloutSummary

INTERRUPTED = 130
USUAL = Endpoint(base_url="http://localhost")
SERVER, SAMPLING, EPISODES = "Server (may change on resuming)", "Sampling", "Episodes"


def _option(panel: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **more)


@common.takes_scoring_options
@takes_task_options
@takes_episode_options
def rollout(
    scoring: common.Scoring,
    choice: TaskChoice,
    rules: EpisodeOptions,
    base_url: Annotated[str, typer.Option(metavar="URL", help="Such as http://localhost:8000/v1.")],
    model: Annotated[str, typer.Option(metavar="NAME", help="As the server names it.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder. The same command resumes it.")],
    samples: Annotated[int, typer.Option(help="Episodes for each task.")] = 1,
    tasks: Annotated[Path | None, _option(PANEL, "A folder or table of your own.", metavar="PATH")] = None,
    api_key: Annotated[str | None, _option(SERVER, "By default OPENAI_API_KEY, else a dummy.")] = None,
    header: Annotated[list[str] | None, _option(SERVER, "Can be repeated.", metavar="NAME:VALUE")] = None,
    concurrency: Annotated[int, _option(SERVER, "Episodes at once.")] = USUAL.concurrency,
    retries: Annotated[int, _option(SERVER, "For each request.")] = USUAL.retries,
    request_timeout: Annotated[float, _option(SERVER, "For one reply.", metavar="SECONDS")] = USUAL.request_timeout_s,
    api: Annotated[Api, _option(SAMPLING, "Chat Completions or the Responses API.")] = "chat",
    temperature: Annotated[float | None, _option(SAMPLING, "By default the server's.")] = None,
    top_p: Annotated[float | None, _option(SAMPLING, "By default the server's.")] = None,
    seed: Annotated[int | None, _option(SAMPLING, "Each request gets its own, derived from this.")] = None,
    max_tokens: Annotated[int | None, _option(SAMPLING, "For one reply.")] = None,
    max_tokens_field: Annotated[
        TokensField, _option(SAMPLING, "OpenAI's reasoning models need max_completion_tokens.", metavar="NAME")
    ] = "max_tokens",
    extra_body: Annotated[str, _option(SAMPLING, "An object that is added to every request.", metavar="JSON")] = "{}",
    no_send_reasoning: Annotated[
        bool, _option(SAMPLING, "Store reasoning, but don't send it back.", "--no-send-reasoning")
    ] = False,
    no_tool_calls: Annotated[
        bool, _option(SAMPLING, "Offer no tools, and submit each reply's last code block.", "--no-tool-calls")
    ] = False,
    strict_tools: Annotated[bool, _option(SAMPLING, "Constrain calls to the schemas.", "--strict-tools")] = False,
    logprobs: Annotated[bool, _option(SAMPLING, "Store each reply's logprobs.", "--logprobs")] = False,
    token_ids: Annotated[bool, _option(SAMPLING, "Store each prompt's and reply's token ids.", "--token-ids")] = False,
    max_turns: Annotated[
        int | None, _option(EPISODES, "By default twice the submissions, plus four and added tools' budgets.")
    ] = None,
    max_episode_tokens: Annotated[int | None, _option(EPISODES, "For all of its replies together.")] = None,
    max_episode_time: Annotated[
        float | None, _option(EPISODES, "For all of its replies together.", metavar="SECONDS")
    ] = None,
    system_template: Annotated[Path | None, _option(EPISODES, "Jinja, for the system message.", metavar="FILE")] = None,
    task_template: Annotated[Path | None, _option(EPISODES, "Jinja, for the user's message.", metavar="FILE")] = None,
    as_json: common.JsonOption = False,
) -> None:
    """Have a model play episodes, through any OpenAI-compatible server.

    Exits with 0 if every episode was measured, whatever it earned.
    Else 2 for bad input, 3 if the server or scorer failed, 4 for an unfit task.
    """
    endpoint = Endpoint(
        base_url=base_url,
        api_key=SecretStr(api_key) if api_key else None,
        headers=dict(map(_name_and_value, header or [])),
        concurrency=concurrency,
        retries=retries,
        request_timeout_s=request_timeout,
    )
    policy = Policy(
        model=model,
        api=api,
        temperature=temperature,
        top_p=top_p,
        seed=seed,
        extra_body=_parse_extra_body(extra_body),
        max_tokens=max_tokens,
        max_tokens_field=max_tokens_field,
        max_turns=max_turns,
        max_episode_tokens=max_episode_tokens,
        max_episode_s=max_episode_time,
        send_reasoning=not no_send_reasoning,
        tool_calls=not no_tool_calls,
        strict_tools=strict_tools,
        logprobs=logprobs,
        token_ids=token_ids,
        system_template=_read_template(system_template) if system_template else None,
        task_template=_read_template(task_template) if task_template else None,
    )
    try:
        with scoring.open_env(**asdict(rules)) as env:
            chosen = choice.tasks(tasks, settings_of(env).scoring.device)
            summary = launch.rollout(
                env, chosen, endpoint=endpoint, policy=policy, out=out, samples=samples, progress=True
            )
    except KeyboardInterrupt:
        typer.echo("Interrupted. The episodes that had ended are kept, and the same command resumes the run.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    if as_json:
        common.print_json(summary.model_dump(mode="json"))
    else:
        typer.echo(_describe(summary, out))
    raise typer.Exit(_exit_code(summary))


def _name_and_value(header: str) -> tuple[str, SecretStr]:
    name, colon, value = header.partition(":")
    if not colon:
        raise InputError("--header must look like NAME:VALUE")
    return name.strip(), SecretStr(value)


def _parse_extra_body(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f'--extra-body must be JSON, such as {{"top_k": 20}}: {error}') from None


def _read_template(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"can't read {path}: it is not UTF-8 text") from error


def _describe(summary: RolloutSummary, out: Path) -> str:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "none"

    kept = f", {summary.kept:,} of them from before" if summary.kept else ""
    rows = {
        "Episodes": f"{summary.episodes:,} in {out}{kept}",
        "Measured": f"{summary.measured:,}, of which {summary.correct:,} with a correct kernel",
        "Unmeasured": summary.unmeasured
        and f"{summary.unmeasured:,}, with no reward. Once the cause is mended, the same command redoes them.",
        "Mean reward": "none" if summary.mean_reward is None else f"{summary.mean_reward:.3f}",
        "Stop reasons": listed(summary.stop_reasons),
        "Submissions": listed(summary.statuses),
        "Tokens": f"{summary.prompt_tokens:,} in, {summary.completion_tokens:,} out",
        "Malformed": summary.malformed_calls and f"{summary.malformed_calls:,} calls, cut off or not valid JSON",
        "WARNING": summary.calls_in_text
        and f"{summary.calls_in_text:,} tool calls were left in the text, and not run. Check the server's tool parser.",
    }
    return "\n".join(f"{name:14}{text}" for name, text in rows.items() if text)


def _exit_code(summary: RolloutSummary) -> common.Exit:
    if summary.unmeasured > summary.stop_reasons.get("task_error", 0):
        return common.Exit.MACHINE
    return common.Exit.TASK if summary.unmeasured else common.Exit.OK
