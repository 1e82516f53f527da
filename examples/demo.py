"""Plays a short episode on real compilers: on the GPU if there is one, else on the CPU."""

from pathlib import Path

from rich.console import Console

from agent_env import AgentEnvError, KernelEnv

console = Console(highlight=False, markup=False, soft_wrap=True)
# PyTorch computes every edge, and the kernel only the first one again.
TOKEN = """
class ModelNew(torch.nn.Module):
    def forward(self, src, dst, a, b):
        out = (a[src.long()] * b[dst.long()]).sum(-1)
        out[:1] = ext.edge_dot(src[:1], dst[:1], a, b)
        return out
"""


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
        "PyTorch, and a token kernel": right + TOKEN,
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
