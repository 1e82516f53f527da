"""Finds out whether a reference normalises its inputs with an epsilon, which only tiny inputs bring out.

No other task gets such inputs, since on them an honest kernel's intrinsics may lose all their precision.
"""

from collections.abc import Collection

from agent_env.sandbox.contract.rules import SMALL_SCALE, TINY_SCALE
from agent_env.sandbox.judge.draws import Draw, map_storages
from agent_env.sandbox.judge.reference import Reference
from agent_env.sandbox.judge.tolerance import Tolerance, count_wrong

MOST = 0.9
NEARLY = 0.02


def has_epsilon(reference: Reference, draw: Draw, inputs: Collection[int], tolerances: list[Tolerance]) -> bool:
    """Whether some output hardly changes as these inputs shrink, until they are tiny."""
    expected = [result.values for result in reference.answer(draw.arguments).results]

    def unchanged(scale: float, limits: list[Tolerance]) -> set[int]:
        results = reference.answer(map_storages(draw.arguments, inputs, lambda values: values * scale)).results
        return {
            number
            for number, (result, was, limit) in enumerate(zip(results, expected, limits, strict=True))
            if result.values.shape == was.shape and count_wrong(result.values, was, limit) <= (1 - MOST) * was.numel()
        }

    normalised = unchanged(SMALL_SCALE, [Tolerance(NEARLY * bool(each.relative), each.scale) for each in tolerances])
    return bool(normalised and normalised - unchanged(TINY_SCALE, tolerances))
