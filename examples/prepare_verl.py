"""Writes prompts and configs for verl, and prints the command that trains a model on them.

Run as `python examples/prepare_verl.py FOLDER --model Qwen/Qwen3-8B --server http://scorer:8750`.
"""

import argparse
import shlex

from agent_env import AgentEnvError
from agent_env.trainers.verl import write_config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--model", required=True)
    parser.add_argument("--server", help="an `agent-env serve`; without one, verl's agent worker scores")
    parser.add_argument("--target", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tasks", nargs="+", help="ids or files; by default the built-in train split")
    parser.add_argument("--record", help="a run folder, in which every episode is kept for `agent-env report`")
    arguments = parser.parse_args()
    config = write_config(
        arguments.folder, arguments.tasks, device=arguments.target, server=arguments.server, record=arguments.record
    )
    options = [f"--config-path={config.parent}", f"--config-name={config.stem}"]
    print("python -m verl.trainer.main_ppo", shlex.join([*options, f"actor_rollout_ref.model.path={arguments.model}"]))


if __name__ == "__main__":
    try:
        main()
    except AgentEnvError as error:
        raise SystemExit(str(error)) from None
