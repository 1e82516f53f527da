"""Tasks that bring weights or recorded inputs in a safetensors file."""

import hashlib
import os
import socket
import sys

import pytest
import torch
from safetensors.torch import load_file, save
from torch import nn

from agent_env import InputError, KernelEnv, Limits, capture_task, list_tasks, load_task
from agent_env.env import unprepared_episode
from agent_env.records import Failure
from agent_env.sandbox.contract.channel import Channel
from agent_env.sandbox.host import tensor_files
from agent_env.sandbox.host.tensor_files import TensorFiles
from agent_env.sandbox.judge.admission import admit
from agent_env.sandbox.judge.errors import UnfitTask
from agent_env.sandbox.judge.tensor_file import receive_tensors
from agent_env.tasks.cards import TaskFamily
from agent_env.tasks.table_writer import write_table
from agent_env.tensor_file import TensorFile
from tests.kernels import solution, task

SCALE = "self.scale = nn.Parameter(torch.randn(64))"
TRAINED = torch.linspace(1, 2, 64)
WHOLE = save({"scale": TRAINED})


def recordings(*shape):
    return torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))


def bringing(content, folder, forward="return x * self.scale + 1", **parts):
    """The task, as it is read from a folder that has the file."""
    content = content if isinstance(content, bytes) else save(content)
    folder.mkdir(exist_ok=True)
    (folder / "kept.safetensors").write_bytes(content)
    declared = TensorFile("kept.safetensors", hashlib.sha256(content).hexdigest()).declaration()
    (folder / "kept.py").write_text(task(forward, **{"init": SCALE} | parts, extra=declared).source)
    return load_task(folder / "kept.py")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_ENV_CACHE", str(tmp_path / "cache"))


def refusal_of(loaded, sandbox="local", **limits):
    with pytest.raises(Failure) as refusal:
        TensorFiles(sandbox, Limits(**limits)).require_for(loaded.source)
    return refusal.value


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["local", pytest.param("docker", marks=pytest.mark.full)], indirect=True)
def test_a_submission_gets_the_weights_and_varied_inputs_but_not_the_file(envs, sandbox, tmp_path):
    """The recorded inputs are all between 10 and 11, and `get_inputs` gives none like them."""
    loaded = bringing({"scale": TRAINED, "inputs/x": 10 + recordings(64, 64).sigmoid()}, tmp_path)
    env = envs(sandbox=sandbox)
    looks = f"""import os
        assert not os.access({str(tmp_path / "kept.safetensors")!r}, os.R_OK)
        if not hasattr(self, "seen"):
            self.seen, size = set(), {(tmp_path / "kept.safetensors").stat().st_size}
            assert size not in [os.fstat(fd).st_size for fd in range(256) if os.path.exists(f"/proc/self/fd/{{fd}}")]
            assert torch.equal(self.scale, torch.linspace(1, 2, 64))
        key = tuple(x[0, :4].tolist())
        assert key not in self.seen and min(map(abs, key)) > 1.2
        self.seen.add(key)
        return affine(x, self.scale, 1.0)"""
    verdict = env.score(loaded, solution(looks, init=SCALE))
    assert verdict.status == "correct", verdict.feedback
    renamed = env.score(loaded, solution("return affine(x, self.gain, 1.0)", init=SCALE.replace("scale", "gain")))
    assert renamed.status == "incorrect" and "not copied in: `scale`" in renamed.feedback


@pytest.mark.usefixtures("own_cache")
@pytest.mark.parametrize(
    ("named", "given", "cause"),
    [
        (WHOLE[:-8], WHOLE[:-8], "is not valid safetensors"),
        (b"\xff" * 16, b"\xff" * 16, "is not valid safetensors"),
        (b"", b"", "is not valid safetensors"),
        (save({}), save({}), "holds no tensor"),
        (WHOLE, WHOLE[:-8], "changed while it was read"),
    ],
    ids=["cut short", "endless header", "empty", "no tensor", "changed"],
)
def test_a_judge_refuses_a_file_that_it_cannot_read(named, given, cause, tmp_path):
    source = bringing(named, tmp_path).source
    (tmp_path / "given").write_bytes(given)
    ours, theirs = socket.socketpair()
    with ours, theirs, (tmp_path / "given").open("rb") as file, pytest.raises(UnfitTask, match=cause):
        socket.send_fds(ours, [b"\0"], [file.fileno()])
        receive_tensors(source, Channel(theirs))


@pytest.mark.slow
def test_the_prompt_states_the_rules(cpu, tmp_path):
    [_, prompt] = unprepared_episode(cpu, bringing({"scale": TRAINED}, tmp_path)).messages
    assert "copied into `ModelNew` after `__init__`" in prompt["content"] and "up to 50%" in prompt["content"]
    assert "TENSOR_FILE" not in str(unprepared_episode(cpu, task("return x")).messages)


@pytest.mark.usefixtures("own_cache")
class TestFindingTheFile:
    def test_other_content_is_another_task(self, tmp_path):
        first, second = (bringing(save({"scale": TRAINED * each}), tmp_path / str(each)) for each in (1, 2))
        assert first.sha256 != second.sha256
        assert bringing(save({"scale": TRAINED}), tmp_path / "copy").sha256 == first.sha256

    def test_a_missing_file_leaves_the_submission_unmeasured(self, tmp_path):
        loaded = bringing({"scale": TRAINED}, tmp_path)
        (tmp_path / "kept.safetensors").unlink()
        with KernelEnv(device="cpu", sandbox="local") as env:
            verdict = env.score(loaded, "")
        assert (verdict.status, verdict.reward) == ("infra_error", None)
        assert "kept.safetensors is not on the machine" in verdict.feedback and str(tmp_path) not in verdict.feedback

    def test_a_file_that_has_changed_is_refused_until_a_whole_copy_is_read(self, tmp_path):
        content = save({"scale": TRAINED})
        loaded, files = bringing(content, tmp_path / "first"), TensorFiles("local", Limits())
        files.require_for(loaded.source)
        (tmp_path / "first/kept.safetensors").write_bytes(content[:100])
        assert "cut short, damaged or another file. It has 100 bytes" in refusal_of(loaded).cause
        (tmp_path / "kept.safetensors").write_bytes(content)
        write_table(tmp_path / "tasks.jsonl", [TaskFamily(loaded)])
        [row] = list_tasks(tmp_path / "tasks.jsonl")
        assert row.sha256 == loaded.sha256
        files.require_for(loaded.source)

    def test_a_file_that_is_too_large_or_no_file_is_refused(self, tmp_path):
        loaded = bringing({"scale": torch.zeros(1 << 19)}, tmp_path)
        refusal = refusal_of(loaded, memory_mb=4)
        assert refusal.status == "task_error" and "has 2.0 MB" in refusal.cause and "1.0 MB" in refusal.cause
        (tmp_path / "kept.safetensors").unlink()
        os.mkfifo(tmp_path / "kept.safetensors")
        assert "not a regular file" in refusal_of(loaded).cause

    def test_a_file_that_submissions_could_read_is_refused(self, tmp_path, monkeypatch):
        loaded = bringing({"scale": TRAINED}, tmp_path / "libraries")
        monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
        monkeypatch.setattr(tensor_files, "_open_to_submissions", tensor_files._open_to_submissions.__wrapped__)
        assert "a folder that submissions can read" in refusal_of(loaded).cause
        TensorFiles("docker", Limits()).require_for(loaded.source)

    def test_only_such_tasks_need_the_extra(self, tmp_path, monkeypatch):
        loaded = bringing({"scale": TRAINED}, tmp_path)
        monkeypatch.setitem(sys.modules, "safetensors", None)
        assert '".[safetensors]"' in refusal_of(loaded).cause
        TensorFiles("local", Limits()).require_for(task("return x").source)

    @pytest.mark.parametrize(
        ("lines", "cause"),
        [
            ('TENSOR_FILE = "w.safetensors"', "sha256sum w.safetensors"),
            (f'TENSOR_FILE = "../w.safetensors"\nTENSOR_FILE_SHA256 = "{"0" * 64}"', "a file beside the task"),
            ('TENSOR_FILE = NAME + ".safetensors"', "must be a literal"),
            ('TENSOR_FILE = "a.safetensors"\nTENSOR_FILE = "b.safetensors"', "twice"),
        ],
    )
    def test_a_file_that_is_named_wrongly_makes_its_task_unfit(self, lines, cause):
        refusal = refusal_of(task("return x", extra=lines))
        assert refusal.status == "task_error" and cause in refusal.cause


def admitted(reference):
    return admit(reference, (), lambda _: None)


def test_a_draw_is_one_recorded_call_with_new_floats_in_the_tasks_layout(reference_of):
    x, ids = recordings(8, 16).relu(), torch.arange(3)[:, None, None].expand(3, 2, 4).contiguous()
    inputs = "KEPT.T, torch.zeros(4, dtype=torch.long).expand(2, 4), torch.randn(2)"
    parts = {"arguments": "x, ids, free", "inputs": inputs, "extra": "KEPT = torch.ones(16, 8)"}
    reference = reference_of("return x", recorded={"x": x, "ids": ids}, **parts)
    drawn = [reference.sampler.draw() for _ in range(100)]
    for values, replayed, _ in drawn:
        recorded = x[replayed[0, 0]]
        assert (values.stride(), replayed.stride()) == ((1, 8), (0, 1))
        assert ((values - recorded).abs() <= recorded * 0.5001).all() and not values.equal(recorded)
    assert {int(each[1][0, 0]) for each in drawn} == {0, 1, 2}
    assert len({each[0].numpy().tobytes() for each in drawn}) == 100 and reference.module.KEPT.eq(1).all()


def test_buffers_and_tied_weights_reach_a_runner(reference_of):
    init = f"{SCALE}; self.tied = self.scale; self.register_buffer('order', torch.zeros(64, dtype=torch.long))"
    reference = reference_of("return x", {"tied": TRAINED, "order": torch.arange(64)}, init=init)
    given = reference.weights.tensors()
    assert given["scale"].equal(TRAINED) and given["order"].equal(torch.arange(64))


@pytest.mark.parametrize(
    ("weights", "recorded", "cause"),
    [
        ({"gain": TRAINED}, {}, "gain is no parameter or buffer"),
        ({"scale": TRAINED.half()}, {}, r"scale is float16 \[64\] in the file, and float32 \[64\] in the task"),
        ({}, {"y": recordings(64, 64)}, "inputs/y is none of forward's tensors, which are x"),
        ({}, {"x": torch.randn(64, 64)}, r"a call of inputs/x is float32 \[64\] in the file"),
        ({}, {"x": torch.zeros(0, 64, 64)}, "counts the recorded calls"),
    ],
)
def test_a_file_that_does_not_fit_its_task_is_refused(reference_of, weights, recorded, cause):
    with pytest.raises(UnfitTask, match=cause):
        reference_of("return x * self.scale", weights, recorded, init=SCALE)


IDS = torch.randint(64, (3, 64), generator=torch.Generator().manual_seed(0))
ROUTED = {
    "recorded": {"x": recordings(64, 64), "ids": IDS},
    "arguments": "x, ids",
    "inputs": "torch.randn(64, 64), torch.randint(64, (64,))",
    "init": "self.table = nn.Parameter(torch.randn(64, 64))",
}


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        ("return x.sign() * self.table", "the output of one draw passes"),
        ("return x * self.table, ids.cumsum(0)", r"`output\[1\]` of one draw passes"),
        ("return x + self.table[ids] @ self.table", "calls mm on values that follow from `ids` alone"),
    ],
)
def test_a_task_that_would_pay_for_remembering_is_refused(reference_of, forward, cause):
    with pytest.raises(UnfitTask, match=cause):
        admitted(reference_of(forward, **ROUTED))


def test_replayed_indices_beside_new_values_are_admitted_and_each_call_counts_in_the_time(reference_of):
    [shape] = admitted(reference_of("return (x + self.table[ids]) @ self.table", **ROUTED)).shapes
    assert shape.uneven


def test_a_backward_pass_starts_from_the_recorded_inputs(reference_of):
    recorded = {"x": 10 + recordings(64, 64).sigmoid()}
    reference = reference_of("return (x * self.scale).sin()", recorded=recorded, init=SCALE, extra="BACKWARD = True")
    assert admitted(reference).finite and reference.sampler.draw()[0].min() >= 5


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 16)
        self.register_buffer("order", torch.randperm(512) % 16)

    def forward(self, x, *, mask, gain):
        return (self.linear(x) * gain + mask).softmax(-1)[:, self.order]


def calls():
    for x in recordings(16, 16):
        yield (x,), {"gain": 2.0, "mask": torch.full((16, 16), -torch.inf).triu(1)}


def example():
    torch.manual_seed(0)
    return Layer(), *next(calls())


@pytest.mark.slow
def test_a_captured_task_computes_what_the_model_does_with_its_weights(tasks_command, cpu, tmp_path):
    command = "capture", f"{__name__}:example", "--out", "layer.py", "--weights", "--recorded", f"{__name__}:calls"
    assert "Wrote layer.py and layer.safetensors" in tasks_command(*command).out
    stored, (original, args, kwargs) = load_file(tmp_path / "layer.safetensors"), example()
    assert stored.pop("inputs/x").equal(recordings(16, 16))
    exec((loaded := load_task(tmp_path / "layer.py")).source, namespace := {})
    (model := namespace["Model"]()).load_state_dict(stored)
    assert model(*args, kwargs["mask"]).equal(original(*args, **kwargs))
    assert (verdict := cpu.validate(loaded)).status == "correct", verdict.cause
    (tmp_path / "layer.py").unlink()
    assert "layer.safetensors exists" in tasks_command(*command).err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tensor_file": None, "weights": True}, "tensor_file goes with"),
        ({"tensor_file": "weights.pt", "weights": True}, "must end in .safetensors"),
        ({"recorded": []}, "holds no call"),
        ({"recorded": [torch.randn(2, 4)]}, "call 0 must be a pair"),
        ({"recorded": [([torch.randn(2, 4)], {"more": 1})]}, "call 0 has other arguments"),
        (
            {"recorded": [([torch.randn(3, 4)], {})]},
            r"\[3, 4\] where the example has a tensor of torch.float32 \[2, 4\]",
        ),
    ],
)
def test_what_cannot_be_kept_is_named(options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        capture_task(nn.Linear(4, 4), [torch.randn(2, 4)], **{"tensor_file": tmp_path / "w.safetensors"} | options)
    assert not list(tmp_path.iterdir())


def test_recorded_calls_must_pass_one_tensor_twice_where_the_example_does(tmp_path):
    x, y = recordings(2, 4)[:2]
    with pytest.raises(InputError, match="call 1 has two tensors where the example passes one twice"):
        capture_task(
            nn.MSELoss(), [x, x], tensor_file=tmp_path / "w.safetensors", recorded=[([y, y], {}), ([x, y], {})]
        )
