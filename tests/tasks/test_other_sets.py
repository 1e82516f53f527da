"""Other people's formats. The samples are our own, in their layouts."""

import json

import pytest
import torch

from agent_env import InputError, list_tasks
from tests.kernels import task
from tests.library.footprint import model_and_inputs
from tests.transcripts.samples import write_rows

PLAIN = task("return x.sin()").source
BOOK = """import torch


class Shift(torch.nn.Module):
    def __init__(self, by, scale=1, power=1):
        super(Shift, self).__init__()
        self.by, self.power = by, power

    def forward(self, x):
        return (x + self.by) ** self.power


def get_inputs():
    return [torch.rand([4, 4])]


def get_init_inputs():
    return [[3], {'power': 2}]
"""
REFERENCE = """import torch

def run(values, kv_indptr, kv_indices, sm_scale):
    assert kv_indptr[-1] == len(kv_indices) and values.shape[1] == 8
    parts = kv_indices.long().tensor_split(kv_indptr[1:-1].long())
    return torch.stack([values[part].sum(0) for part in parts]) * sm_scale
"""
DEFINITION = {
    "name": "pool_d8",
    "op_type": "pool",
    "description": 'Sums """pages""" \\ of values.',
    "axes": {name: {"type": "var"} for name in ("num_pages", "len_indptr", "num_kv_indices")}
    | {"head_dim": {"type": "const", "value": 8}},
    "inputs": {
        "values": {"shape": ["num_pages", "head_dim"], "dtype": "bfloat16"},
        "kv_indptr": {"shape": ["len_indptr"], "dtype": "int32", "description": "Offsets."},
        "kv_indices": {"shape": ["num_kv_indices"], "dtype": "int32"},
        "sm_scale": {"shape": None, "dtype": "float32"},
    },
    "reference": REFERENCE,
}


def listed(tmp_path, *rows):
    write_rows(tmp_path / "set.jsonl", *rows)
    return list_tasks(tmp_path / "set.jsonl")


@pytest.mark.parametrize("name", ["Shift", "Model"])
def test_a_kernelbook_row_gets_a_model_with_its_arguments(tmp_path, name):
    [row] = listed(tmp_path, {"uuid": 0, "entry_point": name, "python_code": BOOK.replace("Shift", name)})
    model, [x] = model_and_inputs(row)
    assert (row.id, row.source.count("def get_init_inputs")) == ("0", 1)
    torch.testing.assert_close(model(x), (x + 3) ** 2)


@pytest.mark.parametrize("encode", [dict, json.dumps])
def test_a_dr_kernel_row_has_its_task_under_the_reward(tmp_path, encode):
    row = {"data_source": "ops", "prompt": [], "reward_model": encode({"ground_truth": PLAIN})}
    named, unnamed = listed(tmp_path, row | {"extra_info": {"uuid": "a7", "entry_point": "Model"}}, row)
    assert (named.id, named.domain, named.source, unnamed.source) == ("a7", "ops", PLAIN, PLAIN)


def test_a_cuda_agent_row_has_the_same_id_wherever_it_stands(tmp_path):
    rows = [{"ops": '["sin"]', "data_source": "torch#1", "code": PLAIN + "#" * count} for count in range(2)]
    assert listed(tmp_path, *rows, rows[0]) == listed(tmp_path, *rows[::-1])[::-1]


def test_a_row_of_our_own_is_left_as_it_is(tmp_path):
    row = {"id": "a", "source": PLAIN, "entry_point": "ModelNew", "reward_model": {"ground_truth": "42"}}
    assert listed(tmp_path, row)[0].source == PLAIN


def workload(pages, offsets, indices, scale=0.5):
    axes = {"num_pages": pages, "len_indptr": offsets, "num_kv_indices": indices}
    inputs = {"kv_indptr": {"type": "safetensors", "path": "x"}, "sm_scale": {"type": "scalar", "value": scale}}
    return {"definition": "pool_d8", "solution": None, "workload": {"uuid": "u", "axes": axes, "inputs": inputs}}


@pytest.fixture
def trace(tmp_path):
    (folder := tmp_path / "flashinfer_trace/definitions/pool").mkdir(parents=True)
    (folder / "pool_d8.json").write_text(json.dumps(DEFINITION, indent=2))
    (tmp_path / "setup.py").write_text("")
    return tmp_path / "flashinfer_trace"


def test_a_definitions_workloads_are_its_sizes(trace, caplog):
    sizes = [(50, 3, 9), (900, 9, 300), (70, 4, 20), (70, 4, 20, 0.5 + 1e-9), (80, 4, 20, 2.0)]
    write_rows(trace / "workloads/pool/pool_d8.jsonl", *(workload(*each) for each in sizes))
    tasks = list_tasks(trace, sizes="all")
    assert [each.id for each in tasks] == ["pool_d8", "pool_d8@small", "pool_d8@70x4x20"]
    assert "1 workloads with other scalars are left out" in caplog.text
    assert all(list_tasks(each, sizes="all") == tasks for each in (trace.parent, trace / "definitions/pool"))
    model, inputs = model_and_inputs(tasks[0])
    assert model(*inputs).shape == (8, 8) and inputs[3] == 0.5
    assert inputs[1].diff().min() > 0 and len(inputs[2].unique()) == 300


def test_a_definition_with_sorted_keys_still_runs(trace):
    (trace / "definitions/pool/pool_d8.json").write_text(json.dumps(DEFINITION, sort_keys=True))
    model, inputs = model_and_inputs(list_tasks(trace, sizes="small")[0])
    assert model(*inputs).shape == (3, 8)


def test_a_definition_with_no_workloads_says_that_its_sizes_are_assumed(trace):
    [small] = list_tasks(trace, sizes="small")
    model, inputs = model_and_inputs(small)
    assert "assumed_sizes" in small.labels and model(*inputs).isfinite().all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"axes": {"depth": {"type": "const"}}}, "a const axis needs a value"),
        ({"reference": None}, "reference: Input should be a valid string"),
        ({"inputs": {"x": {"shape": ["depth"], "dtype": "float32"}}}, "depth, which is not one of its axes"),
        ({"inputs": {"x y": {"shape": [], "dtype": "float32"}}}, "should match pattern"),
    ],
)
def test_a_bad_definition_is_named_with_its_fault(trace, change, cause):
    (trace / "definitions/pool/pool_d8.json").write_text(json.dumps(DEFINITION | change))
    with pytest.raises(InputError, match=rf"pool_d8\.json.*{cause}"):
        list_tasks(trace)


def test_a_folder_of_ones_own_may_have_other_definitions(tmp_path):
    write_rows(tmp_path / "definitions/colours.json", {"red": 1})
    (tmp_path / "mine.py").write_text(PLAIN)
    assert [each.id for each in list_tasks(tmp_path)] == ["mine"]
