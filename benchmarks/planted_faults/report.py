"""Words the results. What matters most comes last, where a log that was cut still has it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from benchmarks.planted_faults.results import CAUGHT, MEANINGS, MISSED, Outcome, Result

REQUIRED_PERCENT, REQUIRED_FAULTS = 99, 300
STRICT_ULPS = 4
LISTED: tuple[Outcome, ...] = ("not_built", "unproven", "equivalent", "not_scored", "unresolved", "survived")


def describe(result: Result) -> str:
    lines = [f"{result.id} on {result.task}", f"- {result.before}", f"+ {result.after}"]
    if result.status == "correct":
        error, set_aside = result.error_over_tolerance, result.calls_set_aside
        lines.append(f"judge: {error:.2g} of the tolerance, {set_aside} calls set aside")
    else:
        lines.append(f"judge: {' '.join(result.cause.split())[:400]}")
    if result.witness:
        lines.append(f"witness: {result.witness}")
    return "\n    ".join(lines)


def caught_and_proven(results: Sequence[Result]) -> tuple[int, int]:
    caught = sum(result.outcome in CAUGHT for result in results)
    return caught, caught + sum(result.outcome in MISSED for result in results)


def passes(results: Sequence[Result]) -> bool:
    caught, proven = caught_and_proven(results)
    return 100 * caught >= REQUIRED_PERCENT * proven and all(result.outcome != "not_scored" for result in results)


def report(results: Sequence[Result]) -> Iterator[str]:
    for outcome in LISTED:
        if listed := sorted((each for each in results if each.outcome == outcome), key=lambda each: each.id):
            yield f"\n{outcome} ({MEANINGS[outcome]})"
            # A refused honest kernel would be quoted for each of its mutants.
            distinct = {each.id if each.status else each.task: each for each in listed}
            yield from map(describe, distinct.values())
    yield f"\n{'kind':20}" + "".join(f"{outcome:>11}" for outcome in MEANINGS) + f"{'caught':>8}"
    for kind in sorted({result.kind for result in results}):
        yield _row(kind, [result for result in results if result.kind == kind])
    yield _row("total", results) + "\n"
    yield from (f"{outcome:>10}  {meaning}" for outcome, meaning in MEANINGS.items())
    caught, proven = caught_and_proven(results)
    yield f"\nCaught {caught} of {proven} faults that change the result: {_rate(results)}."
    excluded = [each.witness.largest for each in results if each.outcome == "equivalent" and each.witness]
    if near := sum(figures["ulps"] > STRICT_ULPS for figures in excluded if figures):
        yield f"With the {near} excluded passes that are over {STRICT_ULPS} ulps: {caught / (proven + near):.1%}."
    if proven < REQUIRED_FAULTS:
        yield f"That is fewer than the {REQUIRED_FAULTS} on which a rate should rest."


def _row(name: str, results: Sequence[Result]) -> str:
    counts = Counter(result.outcome for result in results)
    return f"{name:20}" + "".join(f"{counts[outcome]:11}" for outcome in MEANINGS) + f"{_rate(results):>8}"


def _rate(results: Sequence[Result]) -> str:
    caught, proven = caught_and_proven(results)
    return f"{caught / proven:.1%}" if proven else "-"
