"""Plays an episode on a server, from a machine that needs no GPU, compiler or sandbox.

Start `agent-env serve --device cpu`, then run `python examples/server_episode.py http://127.0.0.1:8750`.
"""

import sys
from pathlib import Path

from agent_env import KernelEnv

KERNELS = Path(__file__).with_name("kernels")

with KernelEnv(server=sys.argv[1], submissions=2) as env:
    episode = env.reset("edge_dot")
    specs = episode.call("get_gpu_specs").observation
    kernel = KERNELS / ("edge_dot_cpu.py" if "No GPU is used" in specs else "edge_dot_cuda.py")
    print(specs, episode.call("submit_kernel", {"kernel_code": kernel.read_text()}).observation, sep="\n")
    print("Reward:", episode.reward)
