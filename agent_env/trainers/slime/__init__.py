"""Prompts, a config, and the functions that slime loads by name. Only `generate` imports slime, once it is called."""

from agent_env.trainers.slime.files import write_config
from agent_env.trainers.slime.rewards import advantages, log_metrics
from agent_env.trainers.slime.rollout import generate

__all__ = ["advantages", "generate", "log_metrics", "write_config"]
