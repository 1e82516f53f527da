"""Prompts, a config, a tool and a reward function for verl. Importing this registers its loop and estimator."""

from verl.experimental.agent_loop.agent_loop import register
from verl.trainer.ppo.core_algos import register_adv_est

from agent_env.trainers.verl.advantage import kernel_grpo
from agent_env.trainers.verl.agent_loop import AGENT_NAME, KernelAgentLoop
from agent_env.trainers.verl.files import write_config
from agent_env.trainers.verl.reward import compute_score
from agent_env.trainers.verl.tool import KernelTool

__all__ = ["KernelTool", "compute_score", "write_config"]

# The trainer's process and its agent loop's workers get here when they load the tools.
register(AGENT_NAME)(KernelAgentLoop)
register_adv_est("kernel_grpo")(kernel_grpo)
