"""What a reader must know before training on an export. Pure."""

from collections.abc import Iterator, Sequence

from agent_env.exports.manifest import ExportTarget


def warnings_for(targets: Sequence[ExportTarget], kinds_of_reward: Sequence[tuple[str, int]]) -> Iterator[str]:
    if len(kinds_of_reward) > 1:
        each = "; ".join(f"{formula} under version {rules} of the judge's rules" for formula, rules in kinds_of_reward)
        yield f"Rewards of different kinds are pooled: {each}. Export the runs apart, or rescore them alike."
    ways = dict.fromkeys(f"{each.hardware} against {each.baseline}" + " with TF32" * each.tf32 for each in targets)
    if len(ways) > 1:
        yield f"The rows were measured in ways that can't be compared: {'; '.join(ways)}."
