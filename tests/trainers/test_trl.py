"""A real GRPOTrainer on a tiny model. The model really generates, but may only choose the tokens of its script."""

import json
import math
import pickle
import runpy
import sys
from statistics import fmean
from threading import Barrier

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer, Qwen3ForCausalLM, TrainerState
from transformers.utils import get_json_schema
from trl import GRPOConfig, GRPOTrainer
from trl.chat_template_utils import qwen3_chat_template

from agent_env import InputError, KernelEnv, SetupError, export_run, list_tasks, report_run
from agent_env.runs.rewards import stored_episode_reward
from agent_env.tools.schemas import tool_schemas
from agent_env.trainers.trl import environment_factory, kernel_reward, masked, prompt_dataset
from tests.kernels import ROOT, new_canary
from tests.runs.samples import stored
from tests.serving.rig import InThread
from tests.tools.check_kernel import CheckKernel
from tests.trainers.scripts import (
    FORGERY,
    HELD_OUT,
    RIGHT,
    TASK,
    WRONG,
    ScriptedScorer,
    call,
    noisy_speedups,
    paid,
    submit,
)
from tests.trainers.tiny_model import END, save_tiny_model

pytestmark = pytest.mark.filterwarnings("ignore:You are using 'environment_factory'")


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """On tensors this small, more threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with ScriptedScorer().installed(), KernelEnv(device="cpu") as env:
        prompt = [message["content"] for message in env.reset(TASK).messages]
    texts = [*prompt, *map(json.dumps, tool_schemas()), submit(RIGHT), submit(WRONG), submit("correct 1"), FORGERY]
    return save_tiny_model(tmp_path_factory.mktemp("model"), qwen3_chat_template, texts)


@pytest.fixture
def steer(model, monkeypatch):
    """Takes a list of replies for each generation. Once they run out, every reply is a closing word."""
    tokenizer, generate, turns = AutoTokenizer.from_pretrained(model), Qwen3ForCausalLM.generate, []

    def steered(self, input_ids, **options):
        replies = turns.pop(0) if turns else ["Done."] * len(input_ids)
        scripts = [tokenizer.encode(reply + END) for reply in replies]

        def allowed(row, so_far):
            return scripts[row][len(so_far) - input_ids.shape[1] :][:1] or [tokenizer.pad_token_id]

        return generate(self, input_ids=input_ids, prefix_allowed_tokens_fn=allowed, **options)

    monkeypatch.setattr(Qwen3ForCausalLM, "generate", steered)
    return turns.extend


@pytest.fixture
def scorer():
    scripted = ScriptedScorer()
    with scripted.installed():
        yield scripted


@pytest.fixture
def train(model, steer, scorer, tmp_path):
    """Takes a step for each batch of turns, on one task. Gives the trainer."""

    def train(turns, *, steps=1, reward="default", further=(), env_options=None, record=None, **options):
        steer(turns)
        group = len(turns[0])
        config = GRPOConfig(
            str(tmp_path),
            use_cpu=True,
            bf16=False,
            max_steps=steps,
            logging_steps=1,
            save_strategy="no",
            per_device_train_batch_size=group,
            num_generations=group,
            **{"scale_rewards": "none", "max_completion_length": 4096} | options,
        )
        with KernelEnv(device="cpu", **env_options or {}) as env:
            trainer = GRPOTrainer(
                model,
                args=config,
                train_dataset=prompt_dataset(env, [TASK]),
                environment_factory=environment_factory(env, reward=reward, record=record),
                reward_funcs=[kernel_reward, *further],
            )
            trainer.train()
        return trainer

    return train


def rewards_of(trainer):
    return [None if math.isnan(reward) else reward for reward in trainer._logs["rewards"]["kernel_reward"]]


def advantages_of(trainer):
    return list(trainer._logs["advantages"])


@pytest.mark.slow
def test_the_example_takes_a_step_on_really_scored_kernels(model, steer, tmp_path, monkeypatch):
    (tmp_path / "task.py").write_text(f"{TASK.source}\n# {new_canary()}")  # so that no verdict is cached
    steer([[submit(RIGHT), submit(WRONG), FORGERY]])
    options = (
        f"--model {model} --target cpu --tasks {tmp_path}/task.py --output_dir {tmp_path}/out --use_cpu --bf16 false "
        "--max_steps 1 --logging_steps 1 --num_generations 3 --per_device_train_batch_size 3 --learning_rate 1e-2 "
        f"--record {tmp_path}/run"
    )
    monkeypatch.setattr(sys, "argv", ["train_trl.py", *options.split()])
    trainers, train = [], GRPOTrainer.train
    monkeypatch.setattr(GRPOTrainer, "train", lambda self: trainers.append(self) or train(self))
    runpy.run_path(str(ROOT / "examples/train_trl.py"), run_name="__main__")

    (trainer,) = trainers
    right, wrong, forged = rewards_of(trainer)
    assert right > 0.1 and wrong == forged == 0
    assert advantages_of(trainer) == pytest.approx([2 * right / 3, -right / 3, -right / 3])
    assert "Correct. Speedup" in str(trainer._logs["completion"][0])
    assert [stored_episode_reward(each) for each in stored(tmp_path / "run")] == pytest.approx([right, 0, 0])
    assert trainer.state.log_history[0]["kernel/own_share"] == 1 and trainer.state.log_history[0]["kernel/bound_share"]
    before, after = (load_file(f"{folder}/model.safetensors") for folder in (model, tmp_path / "out"))
    assert not torch.equal(before["lm_head.weight"], after["lm_head.weight"])


def test_unmeasured_episodes_neither_gain_nor_lose_nor_skew_their_group(train, caplog):
    """Scaled by the group, so that a change to its mean or to its spread would show."""
    measured = [submit("correct 2"), submit("incorrect"), "I give up."]
    unmeasured = [submit("infra_error"), submit("raise"), submit("correct 9") + "\n" + submit("not_run")]
    alone = train([measured], scale_rewards="group")
    mixed = train([measured + unmeasured], scale_rewards="group")
    assert rewards_of(mixed) == [pytest.approx(paid(2)), 0, 0, None, None, None]
    assert advantages_of(mixed) == pytest.approx([*advantages_of(alone), 0, 0, 0])
    assert mixed.state.log_history[0]["kernel/unmeasured"] == 0.5
    assert "test: infra_error (as scripted)" in caplog.text and "the scorer is gone" in caplog.text


def test_the_only_measured_episode_of_a_group_gains_nothing(train):
    trainer = train([[submit("correct 2"), submit("infra_error")]], scale_rewards="group")
    assert advantages_of(trainer) == [0, 0]
    assert trainer.state.log_history[0]["grad_norm"] == 0


def test_further_rewards_keep_the_mask_only_when_wrapped(train):
    def tidy(completions, **_):
        return [0.1] * len(completions)

    async def polite(completions, **_):
        return [0.2] * len(completions)

    turns = [[submit("correct 2"), submit("incorrect"), submit("infra_error")]]
    wrapped = train(turns, further=[masked(tidy), masked(polite)])
    assert advantages_of(wrapped) == pytest.approx([paid(2) / 2, -paid(2) / 2, 0])
    assert wrapped.state.log_history[0]["rewards/polite/mean"] == pytest.approx(0.2)
    assert advantages_of(train(turns, further=[tidy]))[2] < 0


def test_unscaled_advantages_keep_timing_noise_small(train):
    turns = [[submit(f"correct {speedup:.3f}") for speedup in noisy_speedups(8)]]
    scaled, unscaled = (fmean(map(abs, advantages_of(train(turns, scale_rewards=way)))) for way in ("group", "none"))
    assert scaled > 0.7 and unscaled < 0.01


def test_a_batch_is_scored_at_once(train, scorer):
    scorer.barrier = Barrier(4)
    assert rewards_of(train([[submit("incorrect")] * 4])) == [0] * 4


def test_a_server_scores_and_its_failure_is_masked(train, request):
    server = InThread()
    request.addfinalizer(server.stop)
    trainer = train(
        [[submit("correct"), submit("incorrect"), submit("infra_error")]], env_options={"server": server.url}
    )
    assert rewards_of(trainer) == [pytest.approx(paid(2)), 0, None]
    assert {"correct", "incorrect"} < set(server.scorer.scored)


def test_an_episode_keeps_its_rules_over_turns(train, scorer):
    turns = [
        [call("get_gpu_specs", {}), submit("correct 3")],
        [call("submit_kernel", {"code": "correct 9"}), submit("correct 2")],
        [call("submit_kernel", {"kernel_code": 7}), submit("correct 9")],
    ]
    trainer = train(turns, reward="kevin", env_options={"submissions": 2, "pay": "last"})
    assert rewards_of(trainer) == [0, pytest.approx(0.3 + 2)]
    first, second = map(str, trainer._logs["completion"])
    assert "a test's" in first and "No submission was spent" in first and "no submissions are left" in second


def test_the_environments_formula_pays_and_one_that_fails_stops_the_training(train):
    turns = [[submit("incorrect"), submit("correct 20")]]
    assert rewards_of(train(turns, env_options={"reward": lambda _, code: len(code)})) == [9, 10]
    with pytest.raises(InputError, match="reward formula failed"):
        train(turns, reward=lambda _: 1 / 0)


def test_a_reused_environment_forgets_its_last_episode(train):
    trainer = train([[submit("correct 2"), submit("raise")], ["Done."] * 2, ["No."] * 2], steps=2)
    assert rewards_of(trainer) == [0, 0]


def test_every_episode_of_a_training_is_recorded_once_with_its_step_and_its_words(train, tmp_path):
    def step(speedup):
        first = [f"First {speedup}.\n" + submit("incorrect"), submit("raise"), "No."]
        return [first, [submit(f"correct {speedup}"), "Done."], ["Done."]]

    trainer = train([*step(2), *step(4), *step(8)], steps=3, record=tmp_path / "run")
    episodes = stored(tmp_path / "run")
    assert [(each.source_step, stored_episode_reward(each)) for each in episodes] == [
        (step, reward) for step in (1, 2, 3) for reward in (paid(2**step), None, 0)
    ]
    assert len({each.group_id for each in episodes}) == 3 and episodes[1].stop_reason == "scorer_error"
    mended = episodes[0]
    assert [mended.messages[each.message]["content"].strip() for each in mended.submissions] == ["First 2.", ""]
    assert [message["tool_call_id"] for message in mended.messages if message["role"] == "tool"] == [
        each.call_id for each in mended.submissions
    ]
    logged = [(log["step"], log["kernel/speedup"], log["kernel/log2_speedup"]) for log in trainer.state.log_history[:3]]
    assert logged == [(1, 2, 1), (2, 4, 2), (3, 8, 3)]
    assert trainer.state.log_history[0]["kernel/status/correct"] == pytest.approx(1 / 3)
    assert report_run(tmp_path / "run").runs[0].counts.scored == 6
    assert export_run(tmp_path / "run", tmp_path / "sft.jsonl", "sft", rebuilt=False).rows == 3


def test_a_folder_that_cannot_be_recorded_in_stops_the_script_before_training(scorer, tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="not a run folder"):
        environment_factory(KernelEnv(device="cpu"), record=tmp_path)


def test_a_pickled_factory_records_in_the_same_run(scorer, tmp_path):
    factory, row = environment_factory(env := KernelEnv(device="cpu"), record=tmp_path), prompt_dataset(env, [TASK])[0]
    for each in (factory, pickle.loads(pickle.dumps(factory))):
        (environment := each()).reset(**row)
        kernel_reward(environments=[environment], prompts=[[]], completions=[[]], trainer_state=TrainerState())
    assert len(stored(tmp_path)) == 2


def test_the_tools_are_those_of_an_episode(train):
    tools = [get_json_schema(tool)["function"] for tool in train([["No."] * 2]).tools]
    for tool, ours in zip(tools, (schema["function"] for schema in tool_schemas()), strict=True):
        assert (tool["name"], tool["description"]) == (ours["name"], ours["description"])
        assert tool["parameters"]["properties"] == ours["parameters"]["properties"]


def test_an_added_tool_is_offered_and_earns_nothing(train):
    check = call("check_kernel", {"kernel_code": "correct 9", "show": "speedup"})
    turns = [[check, call("check_kernel", {"code": 1})], [submit("correct 2"), check]]
    trainer = train(turns, env_options={"tools": [CheckKernel]})
    assert [tool.__name__ for tool in trainer.tools] == ["check_kernel", "get_gpu_specs", "submit_kernel"]
    assert rewards_of(trainer) == [pytest.approx(paid(2)), 0]
    first, second = map(str, trainer._logs["completion"])
    assert "It is correct, at 9.0x." in first and "kernel_code: Field required" in second


@pytest.mark.parametrize(("device", "sizes"), [("cuda", "default"), ("cpu", "small")])
def test_the_default_dataset_is_the_train_split(scorer, device, sizes):
    env = KernelEnv(device=device, submissions=7)
    dataset = prompt_dataset(env)
    assert list(dataset["task_id"]) == [task.id for task in list_tasks(sizes=sizes) if task.split == "train"]
    assert dataset[0]["prompt"] == env.reset(dataset[0]["task_id"]).messages


def test_test_tasks_are_taken_only_on_request(scorer):
    env = KernelEnv(device="cpu")
    with pytest.raises(InputError, match=r"held out for testing \(held_out\)"):
        prompt_dataset(env, [TASK, HELD_OUT])
    assert list(prompt_dataset(env, [HELD_OUT], test_tasks=True)["task_id"]) == ["held_out"]


@pytest.mark.parametrize(
    ("tasks", "cause"), [([], "empty"), ("my_tasks", "list_tasks"), (TASK, "must be a list"), (["edge_dt"], "edge_dot")]
)
def test_wrong_tasks_are_named(scorer, tasks, cause):
    with pytest.raises(InputError, match=cause):
        prompt_dataset(KernelEnv(device="cpu"), tasks)


@pytest.mark.parametrize(
    ("row", "cause"), [({}, "has no task"), ({"task": "edge_dot"}, "JSON"), ({"task": '{"format": 2}'}, "format")]
)
def test_a_foreign_row_is_refused(scorer, row, cause):
    with pytest.raises(InputError, match=cause):
        environment_factory(KernelEnv(device="cpu"))().reset(prompt=[], **row)


def test_the_reward_needs_environments_and_leaves_others_alone():
    assert kernel_reward(environments=[object()]) == [None]
    with pytest.raises(InputError, match="environment_factory"):
        kernel_reward(completions=["text"])


def test_a_scorer_that_cannot_start_stops_the_script_before_training(scorer, monkeypatch):
    def refuse():
        raise SetupError("no compiler")

    monkeypatch.setattr(scorer, "machine", refuse)
    with pytest.raises(SetupError, match="no compiler"):
        environment_factory(KernelEnv(device="cpu"))
