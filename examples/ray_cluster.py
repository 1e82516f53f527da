"""Scores a right kernel and a wrong one on a Ray cluster.

Run as `python examples/ray_cluster.py auto` on a machine of the cluster. Add `--device cpu` if it has no GPU.
"""

import argparse
from pathlib import Path

from agent_env import AgentEnvError, KernelEnv


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="auto, or the head's HOST:PORT")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments = parser.parse_args()
    right = Path(__file__).with_name("kernels").joinpath(f"edge_dot_{arguments.device}.py").read_text()
    wrong = right.replace("f < width;", "f < width - 1;")
    with KernelEnv(ray=arguments.address, device=arguments.device, reuse="builds") as env:
        for verdict in env.score_many([("edge_dot", right), ("edge_dot", wrong)]):
            print(verdict.feedback)


if __name__ == "__main__":
    try:
        main()
    except AgentEnvError as error:
        raise SystemExit(str(error)) from None
