"""The format `dpo`: two turns that answer the same context, one of them measurably better."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

from agent_env.exports.examples import example_of
from agent_env.exports.messages import arguments_of, calls_alone, in_dialect
from agent_env.exports.options import Options
from agent_env.exports.row_store import RowStore
from agent_env.exports.rows import DpoRow, Message, PairSide
from agent_env.exports.selection import why_below_minimum, why_not_trainable
from agent_env.exports.sources import SourceEpisode, digest, tools_text
from agent_env.records import Record, Timing

# On disk, since one task's submissions can be most of a run.
SCHEMA = """
CREATE TABLE candidates (id INTEGER PRIMARY KEY, context TEXT, baseline TEXT, identity TEXT, reward REAL, record TEXT);
CREATE UNIQUE INDEX candidates_once ON candidates (context, identity);
CREATE INDEX candidates_by_reward ON candidates (context, baseline, reward, id);
"""
# A kernel that failed was timed against nothing, and is worse against any baseline.
PLACE_FAILURES = """
UPDATE candidates SET baseline = (SELECT max(baseline) FROM candidates AS peer WHERE peer.context = candidates.context)
WHERE baseline IS NULL
"""
GROUPS = "SELECT context, baseline, count(*) FROM candidates GROUP BY context, baseline ORDER BY min(id)"
RANKED = """
SELECT record FROM candidates WHERE context = ? AND baseline IS ? ORDER BY reward {0}, id {0} LIMIT ? OFFSET ?
"""


class PairCandidate(Record):
    name: str
    code_digest: str
    setting: dict[str, Any]
    tf32: bool
    leaves_work: bool
    side: PairSide
    prompt: list[Message]
    turn: Message
    tools: str
    kernel: Timing | None
    baseline: Timing | None


def add_dpo(sources: Iterable[SourceEpisode], options: Options, store: RowStore) -> None:
    store.database.executescript(SCHEMA)
    for source in sources:
        for number in range(len(source.rewards)):
            if reason := why_not_trainable(source, number, options) or _add_candidate(source, number, options, store):
                store.drop(reason, source.name(number))
    store.database.execute(PLACE_FAILURES)
    for chosen, rejected in _best_with_worst(store):
        if reason := _why_drop_pair(chosen, rejected, options):
            store.drop(reason, chosen.name, rejected.name)
        else:
            codes = chosen.code_digest, rejected.code_digest
            identity = digest(chosen.setting, chosen.tf32, codes) if options.dedup else None
            margin = (chosen.side.reward or 0.0) - (rejected.side.reward or 0.0)
            row = _row(chosen, rejected, options)
            store.add(row, chosen.name, rejected.name, tf32=chosen.tf32, identity=identity, priority=margin)


def _add_candidate(source: SourceEpisode, number: int, options: Options, store: RowStore) -> str | None:
    """Gives the reason if the submission can't be paired."""
    example = example_of(source, number, as_first_turn=options.across_turns)
    if example.rebuilt and not options.rebuilt:
        return "rebuilt"
    verdict = source.episode.submissions[number].verdict
    assert verdict
    candidate = PairCandidate(
        name=source.name(number),
        code_digest=source.code_digest(number),
        setting=source.setting(number),
        tf32=verdict.tf32,
        leaves_work=source.leaves_work(number),
        side=PairSide(**source.origin() | source.result(number), submission=number, rebuilt=example.rebuilt),
        prompt=example.prompt,
        turn=example.turn,
        tools=tools_text(example.tools),
        kernel=verdict.kernel,
        baseline=verdict.baseline,
    )
    setting = dict(candidate.setting)
    baseline = setting.pop("baseline_mode")
    del setting["baseline"]
    context = digest(setting, candidate.tf32, candidate.tools, [_what_it_tells(message) for message in example.prompt])
    added = store.database.execute(
        "INSERT OR IGNORE INTO candidates VALUES (NULL, ?, ?, ?, ?, ?)",
        (
            context,
            baseline,
            source.identity(number) if options.dedup else None,
            # Last, whatever it was paid: a formula that goes by speed alone may have paid it most.
            -math.inf if candidate.leaves_work else candidate.side.reward,
            json.dumps(candidate, default=vars),
        ),
    )
    return None if added.rowcount else "duplicate"


def _what_it_tells(message: Message) -> object:
    """Two samples that both ask for the GPU's specs know the same afterwards, in whatever words they asked."""
    if calls := message.get("tool_calls"):
        return [(call["function"]["name"], arguments_of(call)) for call in calls]
    return message["role"], message["content"]


def _best_with_worst(store: RowStore) -> Iterator[tuple[PairCandidate, PairCandidate]]:
    """Then the second best with the second worst, and so on. Each is used once, so no lucky kernel dominates."""

    def ranked(group: list[str], order: str, count: int, skip: int = 0) -> Iterator[PairCandidate]:
        for (record,) in store.database.execute(RANKED.format(order), (*group, count, skip)):
            yield PairCandidate.model_validate(json.loads(record))

    for *group, count in store.database.execute(GROUPS):
        yield from zip(ranked(group, "DESC", count // 2), ranked(group, "ASC", count // 2), strict=True)
        for middle in ranked(group, "ASC", count % 2, skip=count // 2):
            store.drop("no_partner", middle.name)


def _why_drop_pair(chosen: PairCandidate, rejected: PairCandidate, options: Options) -> str | None:
    if chosen.code_digest == rejected.code_digest:
        return "within_noise"
    if chosen.leaves_work or (rejected.leaves_work and chosen.side.status != "correct"):
        return "library_work"
    if rejected.leaves_work:
        return why_below_minimum(dict(chosen.side), options)
    if chosen.side.reward == rejected.side.reward:
        return "equal_rewards"
    if chosen.side.speedup and rejected.side.speedup and not _apart(chosen, rejected, options.min_gap):
        return "within_noise"
    return why_below_minimum(dict(chosen.side), options)


def _apart(one: PairCandidate, other: PairCandidate, min_gap: float) -> bool:
    """Each worker times the baseline anew, so the kernels' own times must differ as the speedups do."""
    assert one.kernel and other.kernel and one.baseline and other.baseline and one.side.speedup and other.side.speedup
    timings = [one.kernel, other.kernel, *([] if one.baseline == other.baseline else [one.baseline, other.baseline])]
    least = math.log1p(max(min_gap, sum(timing.noise_us / timing.call_us for timing in timings)))
    gaps = math.log(one.side.speedup / other.side.speedup), math.log(other.kernel.call_us / one.kernel.call_us)
    return min(gaps) > least or max(gaps) < -least


def _row(chosen: PairCandidate, rejected: PairCandidate, options: Options) -> DpoRow:
    # Neither side's earlier prose may stand in the prompt of both.
    prompt = [
        mine if mine == theirs else calls_alone(mine)
        for mine, theirs in zip(chosen.prompt, rejected.prompt, strict=True)
    ]
    return DpoRow(
        **chosen.setting,
        tools=chosen.tools,
        prompt=in_dialect(prompt, options),
        chosen=in_dialect([chosen.turn], options),
        rejected=in_dialect([rejected.turn], options),
        chosen_info=chosen.side,
        rejected_info=rejected.side,
    )
