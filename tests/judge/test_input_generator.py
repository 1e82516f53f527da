import itertools

from agent_env.sandbox.judge.input_generator import InputCache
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
