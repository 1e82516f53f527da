"""slime's own dataset, rollout loop and logging, with a scripted server for SGLang. Run by `make test-slime`."""

import pytest

pytest.importorskip("slime.rollout", reason="needs a checkout of slime: make test-slime")

import json
import math
import threading
from argparse import Namespace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml
from slime.observability import logging_utils, rollout_metrics
from slime.rollout import sample_hooks, sglang_rollout
from slime.rollout.data_source import RolloutDataSourceWithBuffer
from slime.utils import http_utils
from slime.utils.misc import SingletonMeta, load_function
from transformers import AutoTokenizer

from agent_env import InputError
from agent_env.runs.rewards import stored_episode_reward
from agent_env.trainers import worker_env
from agent_env.trainers.slime import write_config
from tests.runs.samples import stored
from tests.trainers.scripts import FORGERY, RIGHT, TASK, WRONG, ScriptedScorer, call, paid, submit
from tests.trainers.tiny_model import END, PLAIN_TEMPLATE, save_tiny_model

# slime's own parser needs Megatron and SGLang.
UNSET = """
    apply_chat_template_kwargs ci_test custom_rm_path dump_details dynamic_sampling_filter_path group_rm
    load_debug_rollout_data log_reward_category multimodal_keys partial_rollout reward_key
    rollout_all_samples_process_path rollout_max_prompt_len rollout_sample_filter_path rollout_shuffle
    rollout_skip_special_tokens rollout_stop rollout_stop_token_ids sglang_dp_size use_distributed_post
    use_rollout_routing_replay buffer_filter_path wandb_always_use_train_step
"""
USUAL = dict.fromkeys(UNSET.split()) | {
    "advantage_estimator": "grpo",
    "grpo_std_normalization": True,
    "metadata_key": "metadata",
    "over_sampling_batch_size": 1,
    "rewards_normalization": True,
    "rollout_batch_size": 1,
    "rollout_global_dataset": True,
    "rollout_max_response_len": 8192,
    "rollout_num_engines": 1,
    "rollout_num_gpus": 1,
    "rollout_seed": 0,
    "rollout_temperature": 1.0,
    "rollout_top_k": -1,
    "rollout_top_p": 1.0,
    "router_policy": "consistent_hashing",
    "sglang_router_ip": "127.0.0.1",
    "sglang_server_concurrency": 8,
}


class ScriptedRouter(BaseHTTPRequestHandler):
    """Each episode takes the next of the server's scripts, which is a list of replies. A closing word follows them."""

    def do_GET(self):
        self.answer({"workers": []})

    def do_POST(self):
        request, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        with server.lock:
            if (session := self.headers["X-SMG-Routing-Key"]) not in server.episodes:
                server.episodes[session] = iter(server.scripts[len(server.episodes)])
        whole = server.tokenizer.encode(next(server.episodes[session], "Done.") + END)
        tokens = whole[: request["sampling_params"]["max_new_tokens"]]
        info = {
            "output_token_logprobs": [[-1.0, token, None] for token in tokens],
            "finish_reason": {"type": "stop" if tokens == whole else "length"},
        }
        self.answer({"text": server.tokenizer.decode(tokens), "meta_info": info})

    def answer(self, document):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("model"), PLAIN_TEMPLATE, ["nothing to learn"])


@pytest.fixture
def scorer():
    with ScriptedScorer().installed():
        yield


@pytest.fixture
def roll_out(model, tmp_path):
    """Gives slime's arguments, and the samples of one step in the order of their scripts."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), ScriptedRouter)
    server.tokenizer, server.lock, server.episodes = AutoTokenizer.from_pretrained(model), threading.Lock(), {}
    threading.Thread(target=server.serve_forever).start()

    def roll_out(*scripts, changed=None, **options):
        *pairs, _, _ = words = write_config(tmp_path / "a földer", [TASK], device="cpu", **options)
        parser = Path(sglang_rollout.__file__).parents[1].joinpath("utils/arguments.py").read_text()
        assert all(f'"{word}"' in parser for word in words if word.startswith("--"))
        given = {name[2:].replace("-", "_"): value for name, value in zip(pairs[::2], pairs[1::2], strict=True)}
        given |= {"apply_chat_template": True, "grpo_std_normalization": False, "hf_checkpoint": model}
        given |= yaml.safe_load(Path(given["custom_config_path"]).read_text())
        given |= {"n_samples_per_prompt": len(scripts), "sglang_router_port": server.server_port}
        server.scripts, args = scripts, Namespace(**USUAL | given | (changed or {}))
        http_utils.init_http_client(args)
        sample_hooks.set_current_rollout_id(3)
        [group] = sglang_rollout.generate_rollout(args, 3, RolloutDataSourceWithBuffer(args)).samples
        return args, sorted(group, key=lambda sample: list(server.episodes).index(sample.session_id))

    yield roll_out
    server.shutdown()
    SingletonMeta._instances.clear()
    worker_env._env_of.cache_clear()


def test_a_step_is_played_paid_logged_and_recorded(roll_out, scorer, tmp_path, monkeypatch):
    thought = f"<think>Not {submit('correct 9')}</think>"
    scripts = (
        [thought + submit("incorrect"), submit("correct 4")],
        [FORGERY],
        [submit("infra_error")],
        [submit("raise")],
    )
    args, samples = roll_out(*scripts, record=tmp_path / "run")
    assert [(None if math.isnan(s.reward) else s.reward, s.remove_sample) for s in samples] == [
        (paid(4), False),
        (0, False),
        (None, True),
        (None, True),
    ]
    logged, advantages = load_function(args.custom_reward_post_process_path)(args, samples)
    assert advantages == pytest.approx([paid(4) / 2, -paid(4) / 2, 0, 0]) and sum(logged) / 4 == paid(4) / 2

    logs = []
    monkeypatch.setattr(logging_utils, "log", lambda _, figures, **__: logs.append(figures))
    rollout_metrics.log_rollout_data(3, args, samples, {}, 1.0)
    assert (logs[0]["rollout/kernel/speedup"], logs[0]["rollout/kernel/unmeasured"]) == (4, 0.5)

    kept = sorted(stored(tmp_path / "run"), key=lambda each: -len(each.submissions))
    assert sorted(map(str, map(stored_episode_reward, kept))) == sorted(map(str, [paid(4), 0.0, None, None]))
    assert {each.source_step for each in kept} == {3}
    assert kept[0].messages[2]["reasoning_content"].startswith("Not <tool_call>")


def test_only_the_models_tokens_are_trained_on_and_they_follow_the_chat_template(roll_out, scorer, model):
    replies = [call("get_gpu_specs", {}) + submit("incorrect"), submit("correct 2")]
    _, [sample] = roll_out(replies, submissions=2)
    tokenizer, response = AutoTokenizer.from_pretrained(model), sample.tokens[-sample.response_length :]
    trained = [token for token, counts in zip(response, sample.loss_mask, strict=True) if counts]
    assert tokenizer.decode(trained) == END.join([*replies, ""])
    assert tokenizer.decode(sample.tokens) == sample.prompt + sample.response and "submit_kernel" in sample.prompt
    roles = [part.partition("\n")[0] for part in sample.response.split(f"{END}\n<|im_start|>")[1:]]
    assert roles == ["tool", "tool", "assistant"] and END + END not in sample.response


def test_no_reply_escapes_its_zero_or_runs_for_ever(roll_out, scorer):
    endless, cut = [call("\ud800", {})] * 99, [submit("correct 9") + "x" * 9000]
    _, samples = roll_out(endless, cut, ["<tool_call>{"], [call("submit_kernel", 7)])
    assert [sample.reward for sample in samples] == [0] * 4
    assert samples[0].response.count("<tool_call>") == 12 and samples[1].status.name == "TRUNCATED"


def test_a_command_that_would_pay_an_unmeasured_episode_is_refused(roll_out, scorer):
    with pytest.raises(InputError, match="masks unmeasured"):
        roll_out(["No."], changed={"custom_reward_post_process_path": None})


@pytest.mark.slow
def test_kernels_are_really_scored(roll_out):
    _, (mended, wrong) = roll_out([submit(WRONG), submit(RIGHT)], [submit(WRONG)], sandbox="local")
    assert mended.reward >= 0.2 and wrong.reward == 0 and "Correct. Speedup" in mended.response
