"""The baseline is the quickest form of the reference that is right. It is prepared once, and keeps nobody waiting."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_env import KernelEnv, Limits
from tests.kernels import new_canary, solution, task
from tests.rigs.processes import wait_until

# Only Dynamo runs, which saves most of the time. Sleeps keep the times steady on a busy machine.
WITH_BACKEND = """
import functools, os, pathlib, threading, time
def backend(graph, inputs):
    {}
torch.compile = functools.partial(torch.compile, backend=backend)  # {}
"""
QUICKER_COMPILED = (
    "y = F.dropout(x, 0.0) * 2; time.sleep(0.01 if torch.compiler.is_compiling() else 0.04); return y + 1"
)
# Says whether it found an earlier runner's cache, and whether a judge was waiting, which is so in the main thread.
GATED = """folder, mark = pathlib.Path({!r}), pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "mark")
    late = threading.current_thread() is threading.main_thread()
    mark.parent.mkdir(parents=True, exist_ok=True)
    with open(folder / "log", "a") as log:
        print("late" if late else "warm" if mark.exists() else "cold", file=log)
    mark.touch()
    while not (folder / "gate").exists():
        time.sleep(0.05)
    return graph"""
NEVER_COMPILES = "torch.compile = lambda model: 1 / 0"
RIGHT, WRONG = "return affine(x, 2, 1)", "return own(x * 3)"


def compiled_by(backend, forward=QUICKER_COMPILED, **more):
    return task(forward, extra=WITH_BACKEND.format(backend, new_canary()), **more)


@pytest.mark.slow
def test_only_a_right_submission_waits_for_the_compiler_and_no_worker_compiles_again(cpu, tmp_path):
    reference, log = compiled_by(GATED.format(str(tmp_path))), tmp_path / "log"
    options = {"device": "cpu", "sandbox": "none", "baseline": "best", "limits": Limits(compile_s=600)}
    with ThreadPoolExecutor() as threads, KernelEnv(**options) as env, KernelEnv(**options) as other:
        episode = env.reset(reference)
        wait_until(log.exists)
        # As many as a small worker has seats, and one on another worker.
        codes = [solution(f"_ = {number}; {RIGHT}") for number in range(3)]
        right = [
            threads.submit(each.score, reference, code) for each, code in zip((env, env, other), codes, strict=True)
        ]
        failing = [episode.call("submit_kernel", {"kernel_code": code}) for code in (solution(WRONG), "not Python(")]
        assert [step.status for step in failing] == ["incorrect", "compile_error"]
        assert other.validate(reference).baseline_mode == env.validate(reference).baseline_mode == "eager"
        assert not any(each.done() for each in right)
        (tmp_path / "gate").touch()
        verdicts = [each.result() for each in right]
    assert {(each.status, each.baseline_mode, each.baseline, each.eager) for each in verdicts} == {
        ("correct", "compile", verdicts[0].baseline, verdicts[0].eager)
    }
    assert verdicts[0].speedup_over_eager > verdicts[0].speedup and "under torch.compile" in verdicts[0].feedback
    first, *later = log.read_text().split()
    assert (first, set(later)) == ("cold", {"warm"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "compile_s", "says"),
    [
        ("return lambda *arguments: [each + 1 for each in graph(*arguments)]", 120, "differ"),
        ("time.sleep(1000)", 3, "Compiling it took more than 3 s."),
    ],
    ids=["wrong answers", "too slow"],
)
def test_a_form_that_fails_is_left_out_for_all_workers(cpu, caplog, backend, compile_s, says):
    reference, verdicts = compiled_by(backend, "time.sleep(0.01); return x * 2 + 1"), []
    for _ in range(2):
        with KernelEnv(device="cpu", sandbox="local", baseline="best", limits=Limits(compile_s=compile_s)) as env:
            verdicts.append(env.time_baseline(reference))
    first, second = verdicts
    assert (first.status, first.baseline_mode, first.forms) == ("correct", "eager", second.forms)
    assert says in first.forms["compile"]
    warnings = [each.message for each in caplog.records if each.levelno == logging.WARNING]
    assert len([each for each in warnings if "fails under torch.compile" in each]) == 1


def test_a_reference_that_fails_when_compiled_is_unfit_only_for_that_baseline(envs):
    refuses, code = task("return x * 2 + 1", extra=NEVER_COMPILES), solution(RIGHT)
    best = envs(baseline="best").score(refuses, code)
    assert (best.status, best.baseline_mode, best.eager) == ("correct", "eager", best.baseline)
    compiled = envs(baseline="compile").score(refuses, code)
    assert (compiled.status, compiled.reward) == ("task_error", None)
    assert envs(baseline="compile").score(refuses, "not Python").status == "task_error"
    assert "under torch.compile: ZeroDivisionError" in compiled.feedback


@pytest.mark.full
def test_every_shape_and_the_weights_are_compiled_before_the_judge_waits(envs):
    reference = compiled_by(
        "assert threading.current_thread() is not threading.main_thread(); return graph",
        "time.sleep(0.004); return self.norm(x[0]) * x[1]",
        inputs="[torch.randn(int(torch.randint(1, 4, ())) * 8, 128)[:, ::2], torch.randn(64)]",
        init="self.norm = nn.LayerNorm(64)",
    )
    result = envs(baseline="compile").time_baseline(reference)
    assert (result.status, result.baseline_mode) == ("correct", "compile"), result.feedback


@pytest.mark.full
def test_the_compiled_baseline_is_really_compiled(envs, sandbox):
    dawdles = task("torch.compiler.is_compiling() or time.sleep(0.02); return x * 2 + 1", extra="import time")
    result = envs(sandbox=sandbox, baseline="best").score(dawdles, solution(RIGHT))
    assert (result.status, result.baseline_mode) == ("correct", "compile"), result.feedback
    assert result.baseline.call_us < 20_000 <= result.eager.call_us


ON_THE_GPU = {
    # Forty launches, which either a graph or a fused kernel saves.
    "many launches": task(
        "for _ in range(20): x = (x * self.w).tanh()\n        return x @ self.m",
        init="self.w, self.m = nn.Parameter(torch.rand(64) / 8 + 1), nn.Parameter(torch.randn(64, 64) / 8)",
    ),
    "waits for the host": task("return x * x.abs().max().item()", extra=NEVER_COMPILES),
    "writes, nests and varies": task(
        "x['state'].add_(y[:, ::2]); return {'a': x['state'].sum(0), 'b': (y * scale).cos()}",
        inputs="{'state': torch.randn(n := int(torch.randint(1, 3, ())) * 32, 64)}, torch.randn(n, 128), 0.5",
        arguments="x, y, scale",
        extra=NEVER_COMPILES,
    ),
}


@pytest.fixture(scope="module")
def forms_on_the_gpu(envs):
    """Prepared side by side, so that one's compiling meets the others' rounds."""
    env = envs("cuda", baseline="best")
    env.machine()

    def timed(name):
        started, verdict = time.monotonic(), env.time_baseline(ON_THE_GPU[name])
        print(f"{name}, after {time.monotonic() - started:.1f} s: {verdict.feedback}")
        print(*(f"  {name}, {form}: {result!r}" for form, result in verdict.forms.items()), sep="\n")
        return verdict

    with ThreadPoolExecutor() as threads:
        return dict(zip(ON_THE_GPU, threads.map(timed, ON_THE_GPU), strict=True))


def left_out(verdict):
    assert verdict.status == "correct", verdict.feedback
    return {form: result for form, result in verdict.forms.items() if isinstance(result, str)}


@pytest.mark.gpu
def test_all_four_forms_are_timed_and_the_quickest_counts(forms_on_the_gpu):
    verdict = forms_on_the_gpu["many launches"]
    assert left_out(verdict) == {}
    times_us = {form: result.call_us for form, result in verdict.forms.items()}
    assert (len(times_us), verdict.baseline.call_us) == (4, min(times_us.values()))
    assert times_us["eager_graph"] < times_us["eager"] and times_us["compile_graph"] < times_us["eager_graph"]


@pytest.mark.gpu
def test_a_reference_that_cannot_be_captured_keeps_its_other_forms(forms_on_the_gpu):
    verdict = forms_on_the_gpu["waits for the host"]
    assert (set(left_out(verdict)), verdict.baseline_mode) == ({"eager_graph", "compile", "compile_graph"}, "eager")


@pytest.mark.gpu
def test_a_graph_writes_its_inputs_once_and_follows_their_shapes(forms_on_the_gpu):
    assert "eager_graph" not in left_out(forms_on_the_gpu["writes, nests and varies"])
