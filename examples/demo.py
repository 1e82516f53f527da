"""Plays a short episode on real compilers: on the GPU if there is one, else on the CPU."""

from pathlib import Path

from rich.console import Console

from agent_env import AgentEnvError, KernelEnv

console = Console(highlight=False, markup=False, soft_wrap=True)


def shown(reward: float | None) -> str:
    return "unmeasured" if reward is None else f"{reward:.3f}"


def play() -> None:
    with KernelEnv() as probe:
        machine = probe.machine()
    device = "cuda" if machine.gpu else "cpu"
    right = Path(__file__).with_name("kernels").joinpath(f"edge_dot_{device}.py").read_text()
    attempts = {
        "a misspelt name": right.replace("out[edge] = sum;", "out[edge] = total;"),
        "a loop that stops one short": right.replace("f < width;", "f < width - 1;"),
        "the right kernel": right,
    }
    with KernelEnv(device=device, sandbox=machine.sandbox, submissions=len(attempts), reuse="builds") as env:
        episode = env.reset("edge_dot")
        console.rule("The task")
        console.print(episode.messages[-1]["content"])
        console.rule("get_gpu_specs()")
        console.print(episode.call("get_gpu_specs").observation)
        for title, code in attempts.items():
            console.rule(f"submit_kernel({title})")
            step = episode.call("submit_kernel", {"kernel_code": code})
            assert step.verdict
            console.print(step.observation)
            console.print(f"reward {shown(step.verdict.reward)}, after {step.verdict.total_s:.1f} s", style="bold")
        console.rule()
        console.print(f"The episode's reward: {shown(episode.reward)}", style="bold")


if __name__ == "__main__":
    try:
        play()
    except AgentEnvError as error:
        raise SystemExit(str(error)) from None
