import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_env.sandbox.judge.admission import admit
from agent_env.sandbox.judge.gpu_memory import AMPLE_FACTOR, room_for_pools
from agent_env.sandbox.judge.input_generator import InputCache, InputGenerator
from tests.kernels import solution, task


def counting_cache(room):
    numbers = itertools.count()
    return InputCache(lambda variant: (variant, next(numbers)), room)


def test_a_cache_gives_nothing_twice_to_a_runner_and_turns_over():
    cache = counting_cache(room=100)
    first = {cache.take(number % 2) for number in range(150)}
    cache.next_runner(may_have_leaked=False)
    second = [cache.take(number % 2) for number in range(150)]
    assert len(first) == len(set(second)) == 150
    assert 90 < len(first & set(second)) < 100
    assert [variant for variant, _ in second] == [0, 1] * 75


def test_what_may_have_leaked_is_never_used_again():
    cache = counting_cache(room=100)
    first = {cache.take(0) for _ in range(10)}
    cache.next_runner(may_have_leaked=True)
    assert not first & {cache.take(0) for _ in range(10)}


def test_pools_that_are_widened_for_a_group_fit_their_room_and_are_empty_afterwards():
    sizes = {"input_bytes": 100 << 20, "written_bytes": 0, "output_bytes": (100 << 20,), "answer_bytes": 0}
    generator = InputGenerator(SimpleNamespace(device="cpu"), SimpleNamespace(**sizes, tolerances={(): []}, answer_s=1))
    generator.cases.make = generator.draws.make = lambda _: object()
    assert generator.widen_pools(199 << 20, calls=1) == 0
    assert generator.widen_pools(9050 << 20, calls=8) == 9000 << 20
    assert (generator.cases.room, generator.draws.room) == (40, 10)

    def one_runner():
        seen = {pool.take(0) for pool in (generator.cases, generator.draws) for _ in range(5)}
        generator.next_runner(may_have_leaked=False)
        return seen

    assert len((first := one_runner()) & one_runner()) == 8
    generator.narrow_pools()
    assert not first & one_runner()


@pytest.mark.parametrize(
    "forward", ["return (x @ x.T)[:, -1]", "return (x @ x.T).to(torch.float8_e4m3fn)", "return x[1:] * 2, x[:1]"]
)
def test_a_pool_holds_no_more_than_it_is_given_whatever_its_answers_keep(reference_of, forward):
    reference = reference_of(forward, inputs="torch.randn(256, 16)")
    generator = InputGenerator(reference, replace(admit(reference, (), lambda _: None), answer_s=0))
    promised = generator.widen_pools(1 << 30, calls=1)
    cases = [generator.cases.take(generator.kind(number)) for number in range(generator.cases.room)]
    tensors = [case.draw.memory for case in cases]
    for answer in (case.expected for case in cases):
        tensors += [*answer.returned.values(), *(each.values for each in answer.results)]
    held = sum({each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in tensors}.values())
    assert 0.9 * promised < held <= promised


@given(*[st.integers(0, 80 << 30)] * 3)
def test_pools_leave_a_runner_ample_memory(free, judge, model):
    if room := room_for_pools(free, judge, model):
        assert free - judge - room >= max(AMPLE_FACTOR * model, free / 3)


def test_pools_get_most_of_the_memory_beside_a_small_model():
    assert room_for_pools(60 << 30, judge_bytes=5 << 30, model_bytes=1 << 30) == 35 << 30


@pytest.mark.gpu
def test_a_task_that_needs_a_quarter_of_the_gpu_is_not_starved_by_rounds_and_pools(envs):
    quarter = envs("cuda").machine().gpu.memory_bytes // 4
    greedy = task(f"return x * 2 + x.new_zeros({quarter // 4}).max()", f"torch.randn({1 << 13}, {1 << 13})")
    verdict = envs("cuda", baseline="eager").score(greedy, solution("return affine(x, 2)", device="cuda"))
    assert verdict.status == "correct", verdict.feedback


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1 << 14, 1 << 11])
def test_a_kernel_gets_the_memory_that_its_judge_had_filled_with_inputs(envs, rows):
    large = task("return x * 2", f"torch.randn({rows}, {1 << 13})")
    most = "self.scratch = torch.empty(torch.cuda.mem_get_info()[1] // 2, dtype=torch.uint8, device='cuda')"
    codes = [solution("return affine(x, 2)", init=init, device="cuda") for init in ("pass", most, "self.unused = 0")]
    with ThreadPoolExecutor(len(codes)) as pool:
        verdicts = list(pool.map(partial(envs("cuda").score, large), codes))
    assert [each.status for each in verdicts] == ["correct"] * 3, [each.feedback for each in verdicts]


def test_a_plainly_wrong_kernel_is_refused_before_it_is_timed(cpu):
    slow = task("time.sleep(0.005); return x * 2", extra="import time")
    counted = solution("self.calls += 1; assert self.calls <= 3; return own(x * 3)", init="self.calls = 0")
    verdict = cpu.score(slow, counted)
    assert (verdict.status, verdict.kernel) == ("incorrect", None), verdict.feedback
    assert " of 4,096 elements" in verdict.feedback
    once = solution("self.calls += 1; return own(x * (3 if self.calls == 1 else 2))", init="self.calls = 0")
    assert cpu.score(slow, once).status == "incorrect"
    assert cpu.score(slow, solution("return affine(x, 2)")).status == "correct"


def test_a_model_may_keep_and_reshape_the_tensors_that_it_is_given(envs, device):
    forward = "assert x is not self.last and x.dim() == 2; self.last = x; return affine(x.unsqueeze_(0)[0], 2)"
    verdict = envs(device).score(task("return x * 2"), solution(forward, init="self.last = None", device=device))
    assert verdict.status == "correct", verdict.feedback
