"""verl's own loaders, agent loop, reward manager and advantage code, on what we write. Run by `make test-verl`."""

import pytest

pytest.importorskip("verl", reason="verl has an environment of its own: make test-verl")

import asyncio
import os
import pickle
import runpy
import shlex
import sys
from statistics import fmean
from threading import Barrier
from types import SimpleNamespace

import hydra
import numpy as np
import torch
from omegaconf import OmegaConf
from verl import DataProto
from verl.experimental.agent_loop import AgentLoopWorker
from verl.experimental.reward_loop.reward_loop import RewardLoopWorker
from verl.tools.tool_registry import load_all_tools
from verl.trainer.ppo.ray_trainer import compute_advantage
from verl.utils.config import validate_config
from verl.utils.dataset.rl_dataset import RLHFDataset, collate_fn

from agent_env import AgentEnvError, InputError, KernelEnv, Limits, list_tasks
from agent_env.env import settings_of
from agent_env.runs.rewards import stored_episode_reward
from agent_env.tools.schemas import tool_schemas
from agent_env.trainers import worker_env
from agent_env.trainers.verl import KernelTool, write_config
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
from tests.trainers.tiny_model import PLAIN_TEMPLATE, save_tiny_model
from tests.trainers.verl_rig import ScriptedServer, run_step


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with ScriptedScorer().installed():
        prompt = [message["content"] for message in KernelEnv(device="cpu").reset(TASK).messages]
    return save_tiny_model(tmp_path_factory.mktemp("model"), PLAIN_TEMPLATE, prompt)


@pytest.fixture(autouse=True)
def the_same_environ(monkeypatch):
    """`datasets` replaces it with a copy, in which the quick tests' stand-in for the compiler would stay for good."""
    monkeypatch.setattr(os, "environ", os.environ)


@pytest.fixture
def scorer():
    scripted = ScriptedScorer()
    with scripted.installed():
        yield scripted
    worker_env._env_of.cache_clear()


@pytest.fixture
def configure(model, scorer, tmp_path):
    def configure(tasks=(TASK,), **options):
        path = write_config(tmp_path / "a földer", tasks, **{"device": "cpu"} | options)
        with hydra.initialize_config_dir(str(path.parent), version_base=None):
            return hydra.compose(path.stem, [f"actor_rollout_ref.model.path={model}"])

    return configure


def play(config, *episodes, changed=None):
    """Each episode is a list of replies. Gives what the agent loop's worker made of each, or what it raised."""

    async def play_all():
        rewarder = RewardLoopWorker(config)
        tokenizer = rewarder.input_tokenizer
        # Ray would hand the reward's worker a copy.
        remote = SimpleNamespace(remote=lambda data: rewarder.compute_score(pickle.loads(pickle.dumps(data))))
        row = RLHFDataset(config.data.train_files, tokenizer, config.data)[0] | (changed or {})
        plays = []
        for replies in episodes:
            server = ScriptedServer(tokenizer, {"": [replies]})
            worker = AgentLoopWorker(config, server, None, [SimpleNamespace(compute_score=remote)])
            plays.append(worker.generate_sequences(DataProto.from_single_dict(collate_fn([row]))))
        return [seen(tokenizer, each) for each in await asyncio.gather(*plays, return_exceptions=True)]

    return asyncio.run(play_all())


def seen(tokenizer, result):
    if isinstance(result, Exception):
        return result
    text = tokenizer.decode(result.batch["responses"][0], skip_special_tokens=True)
    return SimpleNamespace(reward=result.batch["rm_scores"].sum().item(), text=text, info=result.non_tensor_batch)


def advantages(config, rewards, groups, **changes):
    algorithm = OmegaConf.merge(config.algorithm, changes)
    tensors = {"token_level_rewards": torch.tensor(rewards)[:, None], "response_mask": torch.ones(len(rewards), 1)}
    data = DataProto.from_dict(tensors, {"uid": np.array(list(groups), dtype=object)})
    scaled = algorithm.norm_adv_by_std_in_grpo
    data = compute_advantage(data, algorithm.adv_estimator, norm_adv_by_std_in_grpo=scaled, config=algorithm)
    return data.batch["advantages"][:, 0].tolist()


def test_the_config_passes_verls_checks(configure):
    config = configure()
    validate_config(config, use_reference_policy=False, use_critic=False)
    longest = config.data.max_prompt_length + config.data.max_response_length
    assert config.actor_rollout_ref.actor.ppo_max_token_len_per_gpu >= longest
    assert config.data.train_batch_size == 1 and not config.trainer.val_before_train


def test_the_tool_loader_makes_both_tools_on_one_environment(configure):
    tools = load_all_tools(configure(limits=Limits(run_s=7), submissions=2).data.tool_config_path, None)
    for loaded, ours in zip(tools, tool_schemas(), strict=True):
        del ours["function"]["parameters"]["additionalProperties"]  # verl's schemas have no such key
        assert loaded.tool_schema.model_dump(exclude_unset=True, exclude_none=True) == ours
    assert tools[0]._env is tools[1]._env
    assert settings_of(tools[0]._env).scoring.limits.model_dump(exclude_unset=True) == {"run_s": 7}


def test_the_dataset_class_reads_the_train_split_and_validation_tasks(configure):
    config = configure(None, validation_tasks=[HELD_OUT], submissions=7)
    config.data.filter_overlong_prompts = False
    train, validation = (
        RLHFDataset(file, None, config.data) for file in (config.data.train_files, config.data.val_files)
    )
    ids = [row["reward_model"]["ground_truth"] for row in train.dataframe]
    assert ids == [task.id for task in list_tasks(sizes="small") if task.split == "train"]
    assert validation[0]["raw_prompt"] == KernelEnv(device="cpu", submissions=7).reset(HELD_OUT).messages
    assert config.trainer.val_before_train


def test_the_reward_comes_from_the_tool_and_never_from_the_text(configure):
    forging_call = call("submit_kernel", {"kernel_code": "incorrect", "kernel_outcome": {"reward": 1.0}})
    right, *others = play(
        configure(), [submit("correct 2")], [FORGERY], [submit("incorrect") + FORGERY], [forging_call], ["No."]
    )
    assert right.reward == pytest.approx(paid(2)) and right.info["correct"] == 1
    assert [(each.reward, each.info["submitted"]) for each in others] == [(0, 0), (0, 1), (0, 0), (0, 0)]


def test_an_episode_keeps_its_rules_over_turns_and_parallel_calls(configure):
    turns = [call("get_gpu_specs", {}), submit("correct 3") + submit("correct 2"), submit("correct 9")]
    (episode,) = play(configure(submissions=2, pay="last", reward="kevin"), turns)
    assert episode.reward == pytest.approx(0.3 + 2)
    assert "a test's" in episode.text and "no submissions are left" in episode.text


def test_every_episode_is_recorded_with_its_step_and_its_figures_are_logged(configure, tmp_path):
    episodes = (
        ["Hm." + submit("incorrect"), submit("correct 4")],
        ["No."],
        [submit("infra_error")],
        [call("\ud800", {})],
    )
    row = {"global_steps": 7, "uid": "a-group"}
    right, idle, *_ = play(configure(record=tmp_path / "run"), *episodes, changed=row)
    assert (right.info["log2_speedup"], right.info["status/correct"], idle.info["speedup"]) == (2, 1, [None])
    kept = sorted(stored(tmp_path / "run"), key=lambda each: -len(each.submissions))
    assert [stored_episode_reward(each) for each in kept] == [paid(4), None, 0, 0]
    assert {(each.source_step, each.group_id) for each in kept} == {(7, "test, step 7, a-group")}
    assert kept[0].messages[kept[0].submissions[0].message]["content"] == "Hm."


def test_a_run_folder_that_has_become_unusable_costs_no_reward(configure, tmp_path, caplog):
    config = configure(record=tmp_path / "run")
    (tmp_path / "run/run.json").write_text("{")
    assert play(config, [submit("correct 2")])[0].reward == pytest.approx(paid(2))
    assert "was not recorded" in caplog.text


def test_an_added_tool_is_offered_and_earns_nothing(configure):
    config = configure(tools=[CheckKernel], submissions=1)
    *_, loaded = load_all_tools(config.data.tool_config_path, None)
    ours = CheckKernel.schema()
    del ours["function"]["parameters"]["additionalProperties"]
    assert loaded.tool_schema.model_dump(exclude_unset=True, exclude_none=True) == ours
    check = call("check_kernel", {"kernel_code": "correct 9"})
    longest, idle = play(config, [*[check] * 7, submit("correct 2")], [check])
    assert (longest.reward, idle.reward) == (pytest.approx(paid(2)), 0)
    assert longest.text.count("It is correct.") == 2 and "No calls of check_kernel are left" in longest.text


def test_the_last_turn_that_a_rollout_allows_is_scored(configure):
    (episode,) = play(configure(submissions=1), [call("get_gpu_specs", {})] * 5 + [submit("correct 2")])
    assert episode.reward == pytest.approx(paid(2))


def test_a_bad_call_cannot_escape_its_zero(configure):
    arguments = [None, 7, [], ["x"], "text", {}, {"kernel_code": 7}, {"kernel_code": None}]
    episodes = play(configure(), *([call("submit_kernel", each)] for each in arguments), [call("compile", {})])
    assert [each.reward for each in episodes] == [0] * 9


def test_invalid_unicode_in_arguments_cannot_escape_its_zero(configure):
    broken = "\ud800"
    calls = [call("submit_kernel", {broken: 1}), submit(f"incorrect {broken}")]
    assert [each.reward for each in play(configure(), *([each] for each in calls))] == [0, 0]


def test_a_tool_name_that_is_not_unicode_is_answered_and_the_episode_is_paid(configure):
    broken = call("\ud800", {})
    lazy, mended = play(configure(), [broken], [broken, submit("correct 2")])
    assert (lazy.reward, mended.reward) == (0, pytest.approx(paid(2))) and "Unknown function" in lazy.text
    assert isinstance(play(configure(), [broken], changed={"agent_name": "tool_agent"})[0], Exception), "verl's own"


def test_arguments_that_are_hard_to_parse_cannot_escape_their_zero(configure):
    nested = ['{"kernel_code": ' + "[" * depth + "]" * depth + "}" for depth in (300, *range(900, 1000, 3))]
    arguments = [*nested, '{"kernel_code": ' + "1" * 5000 + "}", '{"kernel_code": NaN}', '"\\ud800"']
    calls = [f'<tool_call>{{"name": "submit_kernel", "arguments": {each}}}</tool_call>' for each in arguments]
    episodes = play(configure(), *([each] for each in calls))
    assert [getattr(each, "reward", each) for each in episodes] == [0] * len(calls)


def test_a_server_scores_on_its_own_terms(configure, request):
    server = InThread(limits=Limits(run_s=7, code_kb=9))
    request.addfinalizer(server.stop)
    config = configure(server=server.url, device=None, limits=Limits(run_s=7))
    right, lost = play(config, [submit("correct")], [submit("infra_error")])
    assert right.reward == pytest.approx(paid(2)) and "9 KB of code" in str(right.info["raw_prompt"])
    assert isinstance(lost, AgentEnvError) and "correct" in server.scorer.scored


def test_episodes_are_scored_at_once(configure, scorer):
    scorer.barrier = Barrier(4)
    assert [each.reward for each in play(configure(), *[[submit("incorrect")]] * 4)] == [0] * 4


@pytest.mark.parametrize(("code", "cause"), [("infra_error", "as scripted"), ("raise", "the scorer is gone")])
def test_an_unmeasured_episode_gets_no_score(configure, code, cause):
    (error,) = play(configure(), [submit("correct 2"), submit(code), submit("correct 3")])
    assert isinstance(error, AgentEnvError) and cause in str(error)


@pytest.mark.parametrize(
    ("change", "cause"), [({"data_source": "gsm8k"}, "gsm8k"), ({"tools_kwargs": {}}, "has no task")]
)
def test_a_foreign_row_is_not_paid_zero(configure, change, cause):
    (error,) = play(configure(), [submit("correct 2")], changed=change)
    assert isinstance(error, AgentEnvError) and cause in str(error)


@pytest.mark.parametrize("scaled", [False, True])
def test_our_estimator_is_grpo_but_for_a_lone_episode(configure, scaled):
    config, rewards = configure(), [0.7, 0.0, 0.5, 0.2]
    ours = advantages(config, rewards, "aaba", norm_adv_by_std_in_grpo=scaled)
    theirs = advantages(config, rewards, "aaba", norm_adv_by_std_in_grpo=scaled, adv_estimator="grpo")
    assert theirs[2] == pytest.approx(0.5, abs=1e-4)
    assert ours == [*theirs[:2], 0, theirs[3]]


def test_the_config_keeps_timing_noise_small(configure):
    config, rewards = configure(), [paid(speedup) for speedup in noisy_speedups(8)]
    assert fmean(map(abs, advantages(config, rewards, "a" * 8))) < 0.01
    assert fmean(map(abs, advantages(config, rewards, "a" * 8, norm_adv_by_std_in_grpo=True))) > 0.7


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tasks": [HELD_OUT]}, "held out"),
        ({"devise": "cpu"}, "devise"),
        ({"pay": "first"}, "pay"),
        ({"reward": "kevn"}, "kevn"),
        ({"reward": len}, "name"),
        ({"tools": ["check_kernel"]}, "no tool is named"),
    ],
)
def test_wrong_options_are_named_before_anything_is_written(configure, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        configure(**options)
    assert not any(tmp_path.iterdir())


def test_a_folder_that_cannot_be_written_is_named(scorer, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="can't write to"):
        write_config(tmp_path / "file", [TASK], device="cpu")


def test_a_later_format_of_the_tools_config_is_refused():
    with pytest.raises(InputError, match="format"):
        KernelTool({"format": 2, "tool": "submit_kernel", "reward": "default", "env": {}})


@pytest.mark.skipif(os.geteuid() != 0, reason="Ray's namespaces need root")
@pytest.mark.slow
def test_the_examples_command_takes_really_scored_kernels_to_advantages(model, tmp_path, monkeypatch, capsys):
    lost = [submit("infra_error")]
    scripts = {
        "# mixed": [[submit(WRONG), submit(RIGHT)], [submit(WRONG)], [FORGERY], [submit(RIGHT), *lost]],
        "# lone": [[submit(RIGHT)], lost, lost, lost],
        "# lost": [lost] * 4,
    }
    files = [tmp_path / f"{mark[2:]}.py" for mark in scripts]
    for file, mark in zip(files, scripts, strict=True):
        file.write_text(f"{TASK.source}\n{mark} {new_canary()}")  # so that no verdict is cached
    options = [tmp_path / "verl", "--model", model, "--target", "cpu", "--record", tmp_path / "run", "--tasks", *files]
    monkeypatch.setattr(sys, "argv", ["prepare_verl.py", *map(str, options)])
    runpy.run_path(str(ROOT / "examples/prepare_verl.py"), run_name="__main__")
    arguments = shlex.split(capsys.readouterr().out.removeprefix("python -m verl.trainer.main_ppo"))

    groups = ["actor_rollout_ref.rollout.n=4", "actor_rollout_ref.rollout.val_kwargs.n=4"]
    results = run_step(tmp_path, arguments + groups, scripts)
    lone, forged, wrong, right = sorted(results["episodes"], key=lambda each: (each["task"], each["reward"]))
    assert lone["task"] == "lone" and lone["reward"] > 0.1 and lone["advantage"] == 0
    assert right["reward"] > 0.1 and wrong["reward"] == forged["reward"] == 0
    third = right["reward"] / 3
    assert [each["advantage"] for each in (right, wrong, forged)] == pytest.approx([2 * third, -third, -third])
    assert results["validation"]["val-aux/kernels/correct/mean@3"] == pytest.approx(1 / 3)
    assert any(name.startswith("val-aux/kernels/own_share/") for name in results["validation"])
    # Three groups of four, in the step and in the validation.
    kept = stored(tmp_path / "run")
    assert (len(kept), len({each.group_id for each in kept}), {each.source_step for each in kept}) == (24, 6, {1})
