"""Has a model write kernels for the graph tasks, and prints what its run came to.

Run as `python examples/rollout.py http://localhost:8000/v1 MODEL RUN`. The same command resumes the run.
"""

import argparse

from agent_env import AgentEnvError, Endpoint, KernelEnv, Policy, Verdict, list_tasks, rollout


def beats_pytorch(verdict: Verdict) -> float:
    return float(verdict.speedup is not None and verdict.speedup > 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("base_url", "model", "out"):
        parser.add_argument(name)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments = parser.parse_args()
    sizes = "small" if arguments.device == "cpu" else "default"
    with KernelEnv(device=arguments.device, submissions=3) as env:
        summary = rollout(
            env,
            [task for task in list_tasks(sizes=sizes) if task.domain == "graphs"],
            endpoint=Endpoint(base_url=arguments.base_url),
            policy=Policy(model=arguments.model, temperature=1.0, max_tokens=8192),
            samples=2,
            out=arguments.out,
            reward=beats_pytorch,
            progress=True,
        )
    print(summary.model_dump_json(indent=2))


if __name__ == "__main__":
    try:
        main()
    except AgentEnvError as error:
        raise SystemExit(str(error)) from None
