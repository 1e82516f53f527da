"""Has the clients of Dr. Kernel and slime-kernel-agent score kernels on a real server, and prints what they made of it.

It takes their checkouts, and starts Ray, so run it by `run_enclosed`.
"""

import ast
import asyncio
import importlib.util
import json
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import ray
from omegaconf import OmegaConf

from tests.kernels import solution, task
from tests.rigs.ray_cluster import NODE
from tests.serving.process import serving
from tests.serving.sections import three_sections

TOKEN = "a-token-for-the-tests-only"
REFERENCE, RIGHT = task("return x + 1").source, solution("return affine(x, 1, 1)")
CASES = {
    "right": (REFERENCE, RIGHT, "Model"),
    "renamed": (REFERENCE.replace("class Model", "class Shift"), RIGHT.replace("ModelNew", "ShiftNew"), "Shift"),
    "wrong": (REFERENCE, solution("return own(x + 2)"), "Model"),
    "lazy": (
        REFERENCE,
        "import torch\nclass ModelNew(torch.nn.Module):\n  def forward(self, x): return x + 1",
        "Model",
    ),
    "broken": (REFERENCE, "class ModelNew(:", "Model"),
}
REQUESTS = [dict(zip(("reference_code", "kernel_code", "entry_point"), case, strict=True)) for case in CASES.values()]


def load(file):
    spec = importlib.util.spec_from_file_location(file.stem, file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def slime_kernel_agent(client, url):
    config = {
        "kernel_env_url": url,
        "kernel_eval_task_timeout": 600,
        "kernel_eval_client_timeout": 900,
        "kernel_eval_worker_max_concurrency": 8,
        "kernel_eval_rate_limit": 8,
        "kernel_eval_acquire_timeout": 600,
        "kernel_eval_max_retries": 3,
        "kernel_eval_poll_interval": 0.1,
        "num_correct_trials": 5,
        "num_perf_trials": 100,
    }
    requests = [request | {"backend": "cuda"} for request in REQUESTS]
    # As its rollouts send it: the model's whole reply, for its default backend.
    reply = f"<think>It adds 1.</think>Here it is.\n{three_sections('cpu')}"
    requests[0] = {"ground_truth": REFERENCE, "response": reply, "entry_point": "Model", "kernel_backend": "cuda_agent"}
    calls = (client.run_kernel_eval(None, None, request, config) for request in requests)
    return [asyncio.run(call)["env_state"] for call in calls]


def dr_kernel(folder, token_bucket, url):
    # Its trainer's module can't be imported without its fork of verl, so this one function is taken from it.
    trainer = ast.parse((folder / "main_kernel.py").read_text())
    [check] = (node for node in trainer.body if getattr(node, "name", "") == "_check_kernel_server_health")
    exec(ast.unparse(check), names := {})
    asyncio.set_event_loop(asyncio.new_event_loop())
    names[check.name](url)
    # verl has since dropped this rate limiter, of which the other client has a copy.
    sys.modules["verl.tools.sandbox_fusion_tools"] = SimpleNamespace(TokenBucketWorker=token_bucket)
    config = OmegaConf.load(folder / "config/kernel_trainer.yaml").reward_model
    config.server_url, config.coverage_reward.enable = url, True
    client = load(folder / "rewards/reward_client.py").KernelRewardClient(reward_config=config)
    return asyncio.run(client.compute_batch_rewards(REQUESTS))


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "only under run_enclosed"
    kernelgym, agent, out = map(Path, sys.argv[1:])
    sys.path += [str(agent), str(agent / "examples/kernel_agent")]
    ray.init(include_dashboard=False, num_cpus=8, num_gpus=0, object_store_memory=NODE["object_store_memory"])
    client = load(agent / "examples/kernel_agent/kernel_response.py")
    with serving("--baseline", "eager", token=TOKEN) as (url, _):
        url = url.replace("://", f"://trainer:{TOKEN}@") + "/kernelgym"
        results = {
            "dr_kernel": dr_kernel(kernelgym / "drkernel/kernel", client._TokenBucketWorker, url),
            "slime_kernel_agent": slime_kernel_agent(client, url),
        }
    out.write_text(json.dumps({name: dict(zip(CASES, each, strict=True)) for name, each in results.items()}))
