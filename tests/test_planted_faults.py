"""The benchmark of planted faults: its mutants, its witness and its arithmetic."""

from collections import Counter
from dataclasses import replace

import pytest
import torch

from benchmarks.honest_cases import honest_cases
from benchmarks.planted_faults.kernel_text import KernelText
from benchmarks.planted_faults.mutants import all_mutants, sample
from benchmarks.planted_faults.operators import OPERATORS
from benchmarks.planted_faults.report import passes, report
from benchmarks.planted_faults.results import Result
from benchmarks.planted_faults.scoring import score_mutants
from benchmarks.planted_faults.witness import Witness, witness_code
from benchmarks.planted_faults.witness_model import CALLS, difference, observe

KERNEL = """
__global__ void kernel(const float* x, float* out, int rows, int width) {
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;  // a + b
    float sum = 0;
    for (int i = 0; i < width; ++i) sum += fmaxf(x[row * width + i], 0.5f) - 1e-3f * rintf(sum);
    for (int step = 16; step; step >>= 1) sum += __shfl_xor_sync(0xffffffff, sum, step);
    __syncthreads();
    atomicAdd(out + row, sum);
}

void run(int rows) { kernel<<<(rows + 31) / 32, 32>>>(); }
"""
PLANTED = {
    "bound_off_by_one": "i <= width;",
    "loop_starts_late": "int i = 1;",
    "dropped_tail": "i < (width - 1) / 8 * 8;",
    "grid_rounded_down": "<<<(rows) / 32",
    "missing_barrier": "step);\n    ;\n",
    "atomic_made_plain": "*(out + row) += sum;",
    "short_reduction": "step = 16 / 2;",
    "wrong_stride": "x[row * (width - 1) + i]",
    "wrong_index": "x[(row * width + i) ^ 1]",
    "lower_precision": "sum += __half2float(__float2half(__shfl_xor_sync(0xffffffff, sum, step)));",
    "wrong_rounding": "truncf(sum)",
    "skipped_term": "0.5f);",
    "skipped_update": "++i) ;",
    "wrong_sign": "0.5f) + 1e-3f",
    "overwrites_sum": "++i) sum = fmaxf",
    "min_max_swapped": "fminf(",
    "constant_off": "0.515f",
    "wrong_initial_value": "float sum = 1;",
}


@pytest.fixture(scope="module")
def cuda_mutants():
    return all_mutants(honest_cases("cuda", ["small"]))


def honest(name, device="cpu"):
    return next(case for case in honest_cases(device, []) if case.name == name)


@pytest.mark.parametrize("kind", OPERATORS)
def test_an_operator_plants_its_fault_and_spares_comments_and_steps(kind):
    edits = OPERATORS[kind](KernelText(KERNEL, is_cuda=True))
    mutated = [KERNEL[: edit.start] + edit.text + KERNEL[edit.end :] for edit in edits]
    assert PLANTED[kind] not in KERNEL
    assert any(PLANTED[kind] in each for each in mutated)
    assert all(kept in each for each in mutated for kept in ("// a + b", "; ++i)", "; step; step >>= 1)"))


def test_a_sample_is_balanced_and_set_by_its_seed(cuda_mutants):
    chosen = sample(cuda_mutants, 480, seed=1)
    assert chosen == sample(cuda_mutants, 480, seed=1) != sample(cuda_mutants, 480, seed=2)
    assert len({mutant.id for mutant in chosen}) == 480
    assert all(mutant.code != mutant.honest.code for mutant in chosen)
    kinds, kernels = Counter(each.kind for each in chosen), Counter(each.honest.name for each in chosen)
    assert set(kinds) == set(OPERATORS) and max(kinds.values()) < 40
    assert set(kernels) == {each.honest.name for each in cuda_mutants} and max(kernels.values()) < 15


def test_ids_are_the_same_at_every_size(cuda_mutants):
    at_default = all_mutants(honest_cases("cuda", ["default"]))
    assert {each.id: each.code for each in at_default} == {each.id: each.code for each in cuda_mutants}


@pytest.mark.full
def test_a_mutant_of_each_kind_compiles_by_the_fast_path(compile_only, cuda_mutants):
    chosen = sample(cuda_mutants, len(OPERATORS), seed=0)
    verdicts = compile_only.score_many([(each.honest.task, each.code) for each in chosen])
    assert {(each.status, each.builds[0].path) for each in verdicts} == {("not_run", "fast")}


@pytest.mark.parametrize(
    ("dtype", "rerun", "mutant", "beyond"),
    [
        (torch.float32, 1, 1 + 2**-19, 0),
        (torch.float32, 1, 1 + 2**-17, 1),
        (torch.float32, 1 + 2**-18, 1 + 2**-17, 0),
        (torch.float32, 1, float("nan"), 1),
        (torch.bfloat16, 1, 1 + 2**-6, 0),
        (torch.bfloat16, 1, 1 + 2**-4, 1),
        (torch.float8_e4m3fn, 1, 2, 1),
        (torch.int64, 1, 2, 1),
        (torch.bool, 1, 0, 1),
    ],
)
def test_a_change_is_more_than_rounding_and_more_than_a_rerun_shows(dtype, rerun, mutant, beyond):
    found = difference(*(torch.tensor([1, last]).to(dtype) for last in (1, rerun, mutant)))
    assert (found["differing"], found["beyond_rounding"]) == (1, beyond)


def test_an_observed_call_shows_its_writes_and_leaves_none(device):
    def forward(state):
        state["cache"].add_(1)
        return torch.empty(3, device=device), torch.empty(3, device=device, dtype=torch.float8_e4m3fn)

    packed = torch.zeros(4, 6, device=device)
    seen = observe(forward, ({"cache": packed[:, 2:4]},))
    assert seen["input[0][cache]"].eq(1).all() and not packed.any()
    assert seen["output[0]"].isnan().all() and seen["output[1]"].float().isnan().all()


@pytest.mark.parametrize(
    ("name", "old", "new", "changes"),
    [
        ("cases.relu", "i < n;", "i < n - 1;", "output"),
        ("cases.relu", "in[i] > 0.0f", "in[i] >= 0.0f", None),
        ("cases.softmax", "max_element", "min_element", None),
        ("cases.honest", "0.1f", "0.10001f", "output"),
        ("real_tasks.writes_its_input", "s[i] = h;", "", "input[1]"),
    ],
)
def test_the_witness_tells_a_change_from_none(cpu, name, old, new, changes):
    case = honest(name)
    assert old in case.code
    witness = Witness.read(cpu.score(case.task, witness_code(case.code, case.code.replace(old, new))))
    assert not witness.failure
    assert witness.shows_a_change == bool(changes), witness
    assert witness.largest["tensor"] == changes if changes else witness.calls == CALLS


def test_a_mutant_only_counts_beside_an_honest_kernel_that_passes(envs, device):
    case = honest("cases.honest", device)
    mutant = next(each for each in all_mutants([case]) if each.kind == "wrong_sign")
    unfounded = replace(mutant, id="unfounded", honest=replace(case, code=mutant.code))
    results = {each.id: each for each in score_mutants(envs(device), [mutant, unfounded], witness_all=True)}
    assert {name: each.outcome for name, each in results.items()} == {mutant.id: "incorrect", "unfounded": "not_scored"}
    assert results[mutant.id].witness.shows_a_change
    assert Result.from_json(results[mutant.id].to_json()) == results[mutant.id]


def result(status, witness=None, phase=None):
    return Result("id", "task", "kind", "a + b", "a - b", status, phase, "", 0.5, 0, witness)


CHANGED = Witness(1, {"tensor": "output", **difference(torch.ones(2), torch.ones(2), torch.zeros(2))})


@pytest.mark.parametrize(
    ("last", "outcome", "passed"),
    [
        (result("incorrect"), "incorrect", True),
        (result("timeout", phase="run"), "crashed", True),
        (result("timeout", phase="build"), "not_built", False),
        (result("compile_error"), "not_built", False),
        (result("incorrect", Witness(CALLS)), "unproven", False),
        (result("correct", Witness(CALLS)), "equivalent", False),
        (result("correct", Witness(failure="it crashed")), "unresolved", False),
        (result("correct", CHANGED), "survived", False),
    ],
)
def test_only_a_catch_lifts_98_of_99_to_the_required_rate(last, outcome, passed):
    results = [*[result("incorrect")] * 98, result("correct", CHANGED), last]
    assert (last.outcome, passes(results)) == (outcome, passed)
    assert "2 of 2 differ" in "\n".join(report(results))


def test_a_mutant_with_no_verdict_fails_the_run():
    assert not passes([*[result("incorrect")] * 500, result("infra_error")])
