"""The formats `sft` and `kto`, in which one submission makes one row."""

from collections.abc import Iterable
from typing import Any

from agent_env.exports.examples import Example, example_of
from agent_env.exports.messages import arguments_of, in_dialect, submits_cut_code
from agent_env.exports.options import Options
from agent_env.exports.row_store import RowStore
from agent_env.exports.rows import KtoRow, SftRow
from agent_env.exports.selection import REASONS, why_not_positive, why_not_trainable
from agent_env.exports.sources import SourceEpisode, tools_text
from agent_env.tools.schemas import SUBMIT


def add_sft(sources: Iterable[SourceEpisode], options: Options, store: RowStore) -> None:
    """An episode up to its best submission."""
    for source in sources:
        reasons = [_why_not_sft(source, number, options) for number in range(len(source.rewards))]
        if all(reasons):
            # REASONS are in the order of the checks, so this names the submission that came nearest.
            store.drop(max(filter(None, reasons), key=list(REASONS).index), source.name())
            continue
        rewards = {number: source.rewards[number] or 0.0 for number, reason in enumerate(reasons) if not reason}
        best = max(rewards, key=rewards.__getitem__)
        # Earlier turns are trained on too, and would teach it to try a library first.
        example = example_of(source, best, as_first_turn=any(map(source.leaves_work, range(best))))
        if _teaches_a_bad_call(example):
            store.drop("malformed_call", source.name())
        elif example.rebuilt and not options.rebuilt:
            store.drop("rebuilt", source.name())
        else:
            messages = in_dialect([*example.prompt, example.turn], options)
            row = SftRow(**_cells(source, best, example), messages=messages)
            identity = source.identity(best) if options.dedup else None
            store.add(row, source.name(), tf32=source.tf32(best), identity=identity, priority=rewards[best])


def add_kto(sources: Iterable[SourceEpisode], options: Options, store: RowStore) -> None:
    for source in sources:
        for number in range(len(source.rewards)):
            if reason := why_not_trainable(source, number, options):
                store.drop(reason, source.name(number))
            elif (example := example_of(source, number)).rebuilt and not options.rebuilt:
                store.drop("rebuilt", source.name(number))
            else:
                row = KtoRow(
                    **_cells(source, number, example),
                    prompt=in_dialect(example.prompt, options),
                    completion=in_dialect([example.turn], options),
                    label=not why_not_positive(source, number, options),
                )
                identity = source.identity(number) if options.dedup else None
                store.add(row, source.name(number), tf32=source.tf32(number), identity=identity)


def _why_not_sft(source: SourceEpisode, number: int, options: Options) -> str | None:
    if reason := why_not_trainable(source, number, options) or why_not_positive(source, number, options):
        return reason
    # Earlier turns are trained on too.
    guessed = any(earlier.repair == "ambiguous" for earlier in source.episode.submissions[:number])
    return "ambiguous_repair" if guessed and not options.ambiguous_repairs else None


def _teaches_a_bad_call(example: Example) -> bool:
    calls = [call for message in example.prompt for call in message.get("tool_calls", ())]
    return any(map(submits_cut_code, example.prompt)) or any(
        (arguments := arguments_of(call)) is None or (call["function"]["name"] == SUBMIT and not arguments)
        for call in calls
    )


def _cells(source: SourceEpisode, number: int, example: Example) -> dict[str, Any]:
    own = {"submission": number, "rebuilt": example.rebuilt, "tools": tools_text(example.tools)}
    return source.setting(number) | source.origin() | source.result(number) | own
