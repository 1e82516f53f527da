"""verl without its GPU workers: a scripted server stands in for vLLM, and no weights are updated.

As a program, it takes a folder and the arguments of `verl.trainer.main_ppo`. It starts Ray, so run it by `run_step`.
"""

import json
import os
import socket
import sys
from pathlib import Path

import ray
import transfer_queue as tq
from omegaconf import OmegaConf
from verl.experimental.reward_loop import RewardLoopManager
from verl.trainer import main_ppo
from verl.trainer.ppo.padding_utils import upsample_batch_to_divisible_size
from verl.trainer.ppo.v1 import AgentLoopManagerTQ, get_trainer_cls
from verl.utils.skip import SkipManager
from verl.workers.rollout.replica import TokenOutput

from agent_env.execution.executor import Executor
from tests.rigs.ray_cluster import run_enclosed
from tests.trainers.scripts import ScriptedScorer
from tests.trainers.tiny_model import END

SMALL_RAY = [
    "ray_kwargs.ray_init.num_cpus=16",
    "+ray_kwargs.ray_init.include_dashboard=false",
    "+ray_kwargs.ray_init.object_store_memory=200000000",
    "transfer_queue.backend.SimpleStorage.num_data_storage_units=1",
    "data.dataloader_num_workers=0",
]


class ScriptedServer:
    """`scripts` maps a text in the prompt to a list of replies for each episode. A closing word follows them."""

    def __init__(self, tokenizer, scripts):
        self.tokenizer, self.scripts, self.episodes = tokenizer, scripts, {}

    async def generate(self, request_id, prompt_ids, **_):
        if request_id not in self.episodes:
            (group,) = (each for mark, each in self.scripts.items() if mark in self.tokenizer.decode(prompt_ids))
            self.episodes[request_id] = iter(group[0])
            group.append(group.pop(0))
        reply = self.tokenizer.encode(next(self.episodes[request_id], "Done.") + END)
        return TokenOutput(token_ids=reply, extra_fields={"min_global_steps": 0, "max_global_steps": 0})


class ServerBesideAFaultyScorer(ScriptedServer):
    """In the worker that unpickles it, the submission `infra_error` gets that verdict. Others are really scored."""

    def __setstate__(self, state):
        vars(self).update(state)
        run = Executor.run
        Executor.run = lambda executor, job: (
            ScriptedScorer().run(job) if getattr(job, "kernel_code", "") == "infra_error" else run(executor, job)
        )


class StepRunner:
    """What verl's task runner and trainer do from the dataset to the advantages, and then one validation."""

    def run(self, config):
        folder = Path(os.environ["STEP_FOLDER"])
        config.transfer_queue.enable = True
        OmegaConf.resolve(config)
        tq.init(config.transfer_queue)
        trainer = _trainer(config, json.loads((folder / "scripts.json").read_text()))
        trainer._add_batch_to_generate()
        batch, _ = trainer.replay_buffer.sample(1, "train", config.data.train_batch_size)
        whole = config.data.train_batch_size * config.actor_rollout_ref.rollout.n
        batch = upsample_batch_to_divisible_size(batch, whole, trainer.tokenizer.eos_token_id)
        trainer._compute_advantage(batch, {})
        results = {"episodes": _episodes(batch), "validation": trainer._validate()}
        (folder / "results.json").write_text(json.dumps(results, default=float))
        tq.close()


def _trainer(config, scripts):
    from tests.trainers.verl_rig import ServerBesideAFaultyScorer  # by a name that other workers can import

    trainer = get_trainer_cls(config.trainer.v1.trainer_mode)(config)
    trainer.global_steps = 1
    SkipManager.init(config)
    trainer._init_tokenizer()
    trainer._init_dataloader()
    trainer.reward_loop_manager = RewardLoopManager(config)
    trainer.agent_loop_manager = AgentLoopManagerTQ.create(
        config=config,
        llm_client=ServerBesideAFaultyScorer(trainer.tokenizer, scripts),
        reward_loop_worker_handles=trainer.get_reward_handles(),
    )
    return trainer


def _episodes(batch):
    keys = [key for key, tag in zip(batch.keys, batch.tags, strict=True) if not tag.get("is_padding")]
    data = tq.kv_batch_get(keys=keys, partition_id="train", select_fields=["reward_model", "rm_scores", "advantages"])
    return [
        {"task": truth["ground_truth"], "reward": scores.sum().item(), "advantage": advantages[0].item()}
        for truth, scores, advantages in zip(data["reward_model"], data["rm_scores"], data["advantages"], strict=True)
    ]


def run_step(folder, arguments, scripts):
    (folder / "scripts.json").write_text(json.dumps(scripts))
    options = [*arguments, *SMALL_RAY, f"hydra.run.dir={folder}"]
    run_enclosed("-m", "tests.trainers.verl_rig", str(folder), *options, check=True, timeout=1200)
    return json.loads((folder / "results.json").read_text())


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "only under run_enclosed"
    os.environ.update(STEP_FOLDER=sys.argv.pop(1), HF_HUB_OFFLINE="1")
    main_ppo.TaskRunnerV1 = ray.remote(StepRunner)
    main_ppo.main()
