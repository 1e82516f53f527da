"""Hands an examination inputs that its runner has never seen."""

import secrets
from collections import Counter, defaultdict

import torch

from agent_env.sandbox.judge import draws
from agent_env.sandbox.judge.admission import Profile, is_finite
from agent_env.sandbox.judge.comparison import Case, make_case
from agent_env.sandbox.judge.draws import Draw, Variant
from agent_env.sandbox.judge.reference import Reference, UnfitTask

MAX_REDRAWS = 20
# A quicker reference than this is simply run for every checked call.
SLOW_ANSWER_S = 0.003
MAX_KEPT_CASE_BYTES = 8 << 20

secret = secrets.SystemRandom()


class Supply:
    """Where the reference is slow, cases are kept from one runner for the next. No runner gets one twice."""

    def __init__(self, reference: Reference, profile: Profile) -> None:
        self.reference, self.profile = reference, profile
        self.plain, *self.varied = profile.tolerances
        case_bytes = profile.input_bytes + sum(profile.output_bytes)
        self._keeps = profile.answer_s > SLOW_ANSWER_S and case_bytes <= MAX_KEPT_CASE_BYTES
        self._unseen: dict[Variant, list[Case]] = defaultdict(list)
        self._seen: list[Case] = []

    def variant(self, number: int) -> Variant:
        """Every other call is as the task draws it. The rest take turns."""
        return self.varied[number // 2 % len(self.varied)] if number % 2 and self.varied else self.plain

    def draw(self, variant: Variant, memory: torch.Tensor) -> Draw:
        for _ in range(MAX_REDRAWS):
            arguments = self.reference.draw_inputs()
            if draws.packed_bytes(arguments) <= self.profile.input_bytes:
                return draws.pack(arguments, variant, memory)
        raise UnfitTask("the size of its inputs varies too widely")

    def case(self, variant: Variant) -> Case:
        unseen = self._unseen[variant]
        case = unseen.pop(secret.randrange(len(unseen))) if unseen else self._new_case(variant)
        if self._keeps:
            self._seen.append(case)
        return case

    def stock_up(self, calls: int) -> None:
        """A slow reference that ran between two rounds would leave the caches cold for the second."""
        for variant, count in Counter(map(self.variant, range(calls if self._keeps else 0))).items():
            self._unseen[variant] += [self._new_case(variant) for _ in range(count - len(self._unseen[variant]))]

    def next_runner(self, may_have_leaked: bool) -> None:
        """Feedback on a failure can carry what the runner saw to the model, which could then hard-code the answer.

        A success carries only its time, so there one case is retired, and the store slowly turns over.
        """
        secret.shuffle(self._seen)
        for case in [] if may_have_leaked else self._seen[1:]:
            self._unseen[case.draw.variant].append(case)
        self._seen = []

    def _new_case(self, variant: Variant) -> Case:
        profile = self.profile
        for _ in range(MAX_REDRAWS):
            # Zeros, because the padding between tensors is published too, and freed memory may hold an answer.
            memory = torch.zeros(profile.input_bytes, dtype=torch.uint8, device=self.reference.device)
            case = make_case(self.reference, self.draw(variant, memory), profile.tolerances[variant])
            fits = all(
                leaf.nbytes <= room for leaf, room in zip(case.expected.leaves, profile.output_bytes, strict=True)
            )
            if fits and (variant == self.plain or not profile.finite or is_finite(case.expected)):
                return case
            del case, memory
        raise UnfitTask("its outputs vary too widely in size, or are too often not finite")
