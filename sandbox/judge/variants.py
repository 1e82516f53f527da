"""Chooses the kinds of draw that a task gets beside its own: other signs and scales of its float inputs."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import chain

import torch

from agent_env.sandbox.contract.arena import synchronize
from agent_env.sandbox.contract.rules import SMALL_SCALE, TINY_SCALE
from agent_env.sandbox.contract.trees import tensors_in
from agent_env.sandbox.judge import draws
from agent_env.sandbox.judge.draws import UNCHANGED, Change, Draw, Variant
from agent_env.sandbox.judge.reference import Reference, UnknownWrite
from agent_env.sandbox.judge.results import is_all_finite
from agent_env.sandbox.judge.tensors import has_nan
from agent_env.sandbox.judge.tolerance import Tolerance, count_wrong

MAX_NORMALISED_INPUTS = 2
# A normalised output stays this near on most of its elements when its inputs shrink.
NEARLY, MOST = 0.02, 0.9

Group = tuple[int, ...]
"""The positions of the inputs that share a storage."""


class Variants:
    """`trying` is told each unusual kind of draw before it runs. Those in `fatal` are never run."""

    def __init__(
        self,
        reference: Reference,
        draw: Callable[[Variant], Draw],
        fatal: tuple[str, ...],
        trying: Callable[[str | None], None],
    ) -> None:
        self.reference, self.draw, self.fatal, self.trying = reference, draw, fatal, trying
        self.plain = self._variant({})
        self.continuous: set[int] = set()
        """The inputs that hold measured values."""
        self._has_signs: dict[Group, bool] = {}
        """For those of them that may be changed."""
        tensors, fixed = tensors_in(reference.sampler.draw()), reference.fixed_inputs()
        for group in draws.sharing_storage(tensors):
            if len({tensors[at].dtype for at in group}) == 1 and all(draws.is_continuous(tensors[at]) for at in group):
                self.continuous |= {*group}
                if not fixed & {*group}:
                    self._has_signs[tuple(group)] = all(draws.has_both_signs(tensors[at]) for at in group)

    def candidates(self, finite: bool, tolerances: list[Tolerance]) -> Iterator[Variant]:
        """Those on which the reference is as finite as on its own draws, for which `tolerances` hold."""
        for variant in dict.fromkeys([*self._signed_and_scaled(finite), *self._tiny(tolerances)]):
            if variant != self.plain and self._keeps_finite(variant, finite):
                yield variant

    @contextmanager
    def unusual(self, variant: Variant) -> Iterator[None]:
        """A reference may refuse such inputs, or be unfit on them. Then only they are left out."""
        self.trying(self._describe(variant))
        try:
            yield
        except (UnknownWrite, torch.OutOfMemoryError):
            raise
        except Exception:
            synchronize(self.reference.device)  # raises again if the context is lost
        self.trying(None)

    def _signed_and_scaled(self, finite: bool) -> Iterator[Variant]:
        """Each input goes through the changes on its own, so two inputs seldom have the same scale."""
        choices: dict[Group, tuple[Change, ...]] = {}
        several = len(self._has_signs) > 1
        for group, has_signs in self._has_signs.items():
            may_sign = not has_signs and self._keeps_finite(self._variant({group: draws.SIGNED_CHANGES[0]}), finite)
            first, *scales = draws.SIGNED_CHANGES if may_sign else draws.UNSIGNED_CHANGES
            if several:  # with one input this is the test that the whole variant gets anyway
                scales = [c if self._keeps_finite(self._variant({group: c}), finite) else first for c in scales]
            choices[group] = (first, *(scales if len(choices) % 2 == 0 else scales[::-1]))
        for turn in range(len(draws.SIGNED_CHANGES)):
            yield self._variant({group: changes[turn] for group, changes in choices.items()})
        if several:
            # Opposite scales cancel in a product, so once they are all large together.
            yield self._variant({group: max(each, key=lambda change: change.scale) for group, each in choices.items()})

    def _tiny(self, tolerances: list[Tolerance]) -> list[Variant]:
        """Only tiny inputs bring out a norm's epsilon. On other tasks they could cost intrinsics all their precision.

        They are the first inputs, since a norm's weights come after what it normalises.
        """
        free = list(self._has_signs)
        for count in range(1, min(len(free), MAX_NORMALISED_INPUTS) + 1):
            variant, found = self._variant(dict.fromkeys(free[:count], Change(scale=TINY_SCALE))), False
            if self._describe(variant) not in self.fatal:
                with self.unusual(variant):
                    found = _has_epsilon(self.reference, self.draw(self.plain), list(chain(*free[:count])), tolerances)
            if found:
                return [variant]
        return []

    def _keeps_finite(self, variant: Variant, finite: bool) -> bool:
        keeps = False
        if self._describe(variant) not in self.fatal:
            with self.unusual(variant):
                answer = self.reference.answer(self.draw(variant).arguments)
                keeps = is_all_finite(answer) if finite else not any(has_nan(each.values) for each in answer.results)
        return keeps

    def _variant(self, changes: dict[Group, Change]) -> Variant:
        by_position = {at: change for group, change in changes.items() for at in group}
        return tuple(by_position.get(at, UNCHANGED) for at in range(len(self.reference.input_names)))

    def _describe(self, variant: Variant) -> str:
        return draws.describe_variant(variant, self.reference.input_names)


def _has_epsilon(reference: Reference, draw: Draw, inputs: Collection[int], tolerances: list[Tolerance]) -> bool:
    """Whether some output hardly changes as these inputs shrink, until they are tiny."""
    expected = [result.values for result in reference.answer(draw.arguments).results]

    def unchanged(scale: float, limits: list[Tolerance]) -> set[int]:
        results = reference.answer(draws.map_storages(draw.arguments, inputs, lambda values: values * scale)).results
        return {
            number
            for number, (result, was, limit) in enumerate(zip(results, expected, limits, strict=True))
            if result.values.shape == was.shape and count_wrong(result.values, was, limit) <= (1 - MOST) * was.numel()
        }

    normalised = unchanged(SMALL_SCALE, [Tolerance(NEARLY * bool(each.relative), each.scale) for each in tolerances])
    return bool(normalised and normalised - unchanged(TINY_SCALE, tolerances))
