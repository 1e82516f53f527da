"""Hands an evaluation inputs that its runner has never seen."""

import secrets
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

import torch

from agent_env.sandbox.judge import draws
from agent_env.sandbox.judge.admission import AdmissionResult
from agent_env.sandbox.judge.comparison import Case, make_case
from agent_env.sandbox.judge.draws import Draw, Variant
from agent_env.sandbox.judge.errors import UnfitTask
from agent_env.sandbox.judge.planning import MANY_CALL_ROUNDS
from agent_env.sandbox.judge.reference import Reference, UnknownWrite
from agent_env.sandbox.judge.results import is_all_finite
from agent_env.sandbox.judge.shapes import ANY_SHAPE, Shape, draw_shape
from agent_env.sandbox.judge.soundness import makes_nan

T = TypeVar("T")

MAX_REDRAWS = 20
# The answers of a quicker reference are not kept past a group.
SLOW_ANSWER_S = 0.003
MAX_KEPT_CASE_BYTES, MAX_KEPT_CASES = 8 << 20, 64
KEPT_DRAWS_SHARE_OF_GPU, KEPT_DRAWS_HOST_BYTES = 1 / 64, 64 << 20
# A little more than an evaluation checks.
CASES_FOR_A_GROUP = 40
RETIRED_SHARE = 0.02

secret_rng = secrets.SystemRandom()


class DrawKind(NamedTuple):
    variant: Variant
    shape: Shape = ANY_SHAPE


class InputCache(Generic[T]):
    """Keeps up to `room` things from one runner for the next. No runner gets one twice."""

    def __init__(self, make: Callable[[DrawKind], T], room: int) -> None:
        self.make, self.room = make, room
        self._unseen: dict[DrawKind, list[T]] = defaultdict(list)
        self._seen: list[tuple[DrawKind, T]] = []

    def take(self, kind: DrawKind) -> T:
        unseen = self._unseen[kind]
        item = unseen.pop(secret_rng.randrange(len(unseen))) if unseen else self.make(kind)
        if len(self._seen) + sum(map(len, self._unseen.values())) < self.room:
            self._seen.append((kind, item))
        return item

    def clear(self) -> None:
        self._unseen.clear()

    def resize(self, room: int) -> None:
        """Between two runners. If it holds more than that, it starts afresh."""
        self.room = room
        if sum(map(len, self._unseen.values())) > room:
            self.clear()

    def next_runner(self, may_have_leaked: bool) -> None:
        """Feedback on a failure can carry what the runner saw to the model, which could then hard-code the answer.

        A success carries only its time, so there a few are retired, and the cache slowly turns over.
        """
        secret_rng.shuffle(self._seen)
        for kind, item in [] if may_have_leaked else self._seen[1 + int(RETIRED_SHARE * len(self._seen)) :]:
            self._unseen[kind].append(item)
        self._seen = []


class InputGenerator:
    """A case is for a checked call, and a draw for one of the calls that it is hidden among."""

    def __init__(self, reference: Reference, profile: AdmissionResult) -> None:
        self.reference, self.profile = reference, profile
        self.plain, *self.varied = profile.tolerances
        answer_bytes = max(profile.answer_bytes, profile.written_bytes + sum(profile.output_bytes))
        self._case_bytes = profile.input_bytes + answer_bytes
        self.reference_is_slow = profile.answer_s > SLOW_ANSWER_S and self._case_bytes <= MAX_KEPT_CASE_BYTES
        self.cases = InputCache(self._new_case, MAX_KEPT_CASES if self.reference_is_slow else 0)
        room_bytes = KEPT_DRAWS_HOST_BYTES
        if reference.device == "cuda":
            room_bytes = int(torch.cuda.get_device_properties(0).total_memory * KEPT_DRAWS_SHARE_OF_GPU)
        self.draws = InputCache(self.new_draw, room_bytes // profile.input_bytes)
        self._usual_rooms = self.cases.room, self.draws.room

    def widen_pools(self, room_bytes: int, calls: int) -> int:
        """For runners that follow one another, whose rounds have so many calls. Returns the bytes that it may take.

        Cases come first, since each saves a run of the reference too.
        """
        usual_cases, usual_draws = self._usual_rooms
        cases = min(max(0, CASES_FOR_A_GROUP - usual_cases), room_bytes // self._case_bytes)
        wanted_draws = (MANY_CALL_ROUNDS + 1) * calls * (calls > 1)
        fitting_draws = (room_bytes - cases * self._case_bytes) // self.profile.input_bytes
        more_draws = min(max(0, wanted_draws - usual_draws), fitting_draws)
        self.cases.resize(usual_cases + cases)
        self.draws.resize(usual_draws + more_draws)
        return cases * self._case_bytes + more_draws * self.profile.input_bytes

    def narrow_pools(self) -> None:
        self.cases.resize(self._usual_rooms[0])
        self.draws.resize(self._usual_rooms[1])

    def kind(self, number: int, shape: Shape = ANY_SHAPE) -> DrawKind:
        """Every other call is as the task draws it. The rest take turns."""
        varied = number % 2 and self.varied
        return DrawKind(self.varied[number // 2 % len(self.varied)] if varied else self.plain, shape)

    def new_draw(self, kind: DrawKind) -> Draw:
        # Zeros, because the padding between tensors is published too, and freed memory may hold an answer.
        memory = torch.zeros(self.profile.input_bytes, dtype=torch.uint8, device=self.reference.device)
        for _ in range(MAX_REDRAWS):
            arguments, written = draw_shape(self.reference.sampler, kind.shape), self.reference.traits.written
            fits = not written or draws.packed_bytes(arguments, written) <= self.profile.written_bytes
            if fits and draws.packed_bytes(arguments) <= self.profile.input_bytes:
                return draws.pack(arguments, kind.variant, memory, first=written)
        raise UnfitTask("the size of its inputs varies too widely")

    def next_runner(self, may_have_leaked: bool) -> None:
        self.cases.next_runner(may_have_leaked)
        self.draws.next_runner(may_have_leaked)

    def _new_case(self, kind: DrawKind) -> Case:
        for _ in range(MAX_REDRAWS):
            with suppress(UnknownWrite):
                case = make_case(self.reference, self.new_draw(kind), self.profile.tolerances[kind.variant])
                if self._can_be_judged(case):
                    return case
                del case
        raise UnfitTask("its outputs vary too widely in size, or are too often not finite")

    def _can_be_judged(self, case: Case) -> bool:
        rooms = zip(case.expected.returned.values(), self.profile.output_bytes, strict=True)
        if any(leaf.nbytes > room for leaf, room in rooms):
            return False
        if case.draw.variant != self.plain and self.profile.finite:
            return is_all_finite(case.expected)
        return not makes_nan(case.draw, case.expected)
