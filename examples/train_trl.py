"""Trains a model to write kernels, with TRL's GRPOTrainer.

Run as `python examples/train_trl.py --model Qwen/Qwen3-8B --server http://scorer:8750`, with any option of GRPOConfig.
"""

from transformers import HfArgumentParser
from trl import GRPOConfig, GRPOTrainer

from agent_env import AgentEnvError, KernelEnv
from agent_env.trainers.trl import environment_factory, kernel_reward, prompt_dataset


def main() -> None:
    parser = HfArgumentParser(GRPOConfig, description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--server", help="an `agent-env serve`; without one, this machine scores")
    parser.add_argument("--target", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tasks", nargs="+", help="ids or files; by default the built-in train split")
    parser.add_argument("--record", help="a run folder, in which every episode is kept for `agent-env report`")
    parser.set_defaults(scale_rewards="none", max_completion_length=16384, max_tool_calling_iterations=12)
    config, arguments = parser.parse_args_into_dataclasses()
    with KernelEnv(device=arguments.target, server=arguments.server) as env:
        trainer = GRPOTrainer(
            arguments.model,
            args=config,
            train_dataset=prompt_dataset(env, arguments.tasks),
            environment_factory=environment_factory(env, record=arguments.record),
            reward_funcs=kernel_reward,
        )
        trainer.train()
        trainer.save_model()


if __name__ == "__main__":
    try:
        main()
    except AgentEnvError as error:
        raise SystemExit(str(error)) from None
