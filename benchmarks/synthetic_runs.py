"""Made-up runs of any size, with real prompts and kernels, for measuring what reads a run. Nothing here is scored."""

import json
import random
import re
from pathlib import Path

from agent_env import Task, Verdict, load_task
from agent_env.records import Build, EpisodeRules, GpuSpecs, Machine, ScoringOptions, Timing
from agent_env.runs.folder import RunWriter
from agent_env.runs.records import StoredEpisode, StoredSubmission, Turn
from agent_env.tools.feedback import with_feedback
from agent_env.tools.prompt import prompt_messages
from agent_env.tools.schemas import tool_schemas
from tests.kernels import FROM_TRANSCRIPTS

ROOT = Path(__file__).parents[1]
KERNEL = (ROOT / "examples/kernels/edge_dot_cuda.py").read_text()
# Words in a random order compress less than prose does, which errs on the safe side.
WORDS = re.findall(r"\w+", (ROOT / "docs/verdicts.md").read_text())
RULES = EpisodeRules(submissions=3, pay="best", free_compile_errors=False, one_shot=False)
GPU = GpuSpecs(**dict.fromkeys(GpuSpecs.model_fields, 1) | {"name": "Made-up GPU", "compute_capability": "9.0"})
MACHINE = Machine(sandbox="local", gpu=GPU, cpu="Made-up CPU", torch="2.11", compiler="g++", cuda="13.0")
FAILURES = [
    ("compile_error", "build", 'line 12: identifier "CUDART_INF_F" is undefined'),
    ("compile_error", "build", "functions=[...]: 'forward_cuda' was not declared in this scope"),
    ("incorrect", "run", "512 of 4,096 elements of the output differ. The first is at [3]: got 0, expected 1."),
    ("incorrect", "run", "7 of 1,024 elements of the output differ. The first is at [0]: got 2, expected 1."),
    ("runtime_error", "run", "A kernel launch failed: an illegal memory access was encountered"),
]


def write_run(
    folder: Path, episodes: int, tasks: int = 100, skill: float = 0.4, seed: int = 0, submissions: int = 3
) -> Path:
    """An episode has from one to `submissions` submissions. `skill` is about the odds that one is correct."""
    draws, built_in = random.Random(seed), list(map(load_task, FROM_TRANSCRIPTS))
    with RunWriter(folder, "rollout", {"model": "made-up", "samples": episodes // tasks}) as run:
        # One transaction: a commit for each episode would take longer than all that is measured.
        run._execute("BEGIN")
        for number in range(tasks):
            original = built_in[number % len(built_in)]
            task = Task(id=f"{original.id}_{number}", domain="made-up", source=f"{original.source}# {number}\n")
            run.add_task(task)
            prompt, usual_speedup = (
                prompt_messages(task, "cuda", RULES, ScoringOptions()),
                random.Random(number).gauss(1, 1.4),
            )
            odds = min(0.95, skill * 2 * random.Random(-number).random())
            for sample in range(number, episodes, tasks):
                tries = draws.randint(1, submissions)
                results = [_verdict(task, draws, odds, usual_speedup + skill) for _ in range(tries)]
                episode = _episode(f"{task.id}/{sample // tasks}", task, prompt, results, draws)
                run.put(episode.model_copy(update={"source_step": sample // tasks}))
        run._execute("COMMIT")
    return folder


def _verdict(task: Task, draws: random.Random, odds: float, log_speedup: float) -> Verdict:
    def timing(us: float) -> Timing:
        return Timing(call_us=us, noise_us=us / 100, alone_us=us, in_a_loop_us=None, calls_per_round=1, calls_timed=10)

    fields = dict(zip(("status", "phase", "cause"), draws.choice(FAILURES), strict=True))
    if draws.random() < odds:
        kernel = timing(1000 / draws.lognormvariate(log_speedup, 0.6))
        fields = {"status": "correct", "kernel": kernel, "baseline": timing(1000), "baseline_mode": "eager"}
    if draws.random() < 0.005:
        fields = {"status": "infra_error", "cause": "The worker died."}
    build = Build(path="fast", succeeded=True, cached=False, build_s=draws.uniform(1, 3))
    fields |= {"builds": (build,), "total_s": build.build_s + 1, "machine": MACHINE}
    return with_feedback(Verdict(task_id=task.id, task_sha256=task.sha256, device="cuda", **fields))


def _episode(
    name: str, task: Task, prompt: list[dict[str, str]], verdicts: list[Verdict], draws: random.Random
) -> StoredEpisode:
    messages, submissions, turns = list(prompt), [], []
    for number, verdict in enumerate(verdicts):
        code, call_id = f"{KERNEL}\nVARIANT = {draws.getrandbits(64)}\n", f"call_{number}"
        function = {"name": "submit_kernel", "arguments": json.dumps({"kernel_code": code})}
        submissions.append(StoredSubmission(kernel_code=code, verdict=verdict, message=len(messages), call_id=call_id))
        turns.append(Turn(message=len(messages), prompt_tokens=2000, completion_tokens=1100, generation_s=9.0))
        reasoning, calls = " ".join(draws.choices(WORDS, k=400)), [{"id": call_id, "function": function}]
        messages.append({"role": "assistant", "content": None, "reasoning": reasoning, "tool_calls": calls})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": verdict.feedback})
    return StoredEpisode(
        id=name,
        group_id=task.id,
        task_id=task.id,
        task_sha256=task.sha256,
        model="made-up",
        messages=messages,
        tools=tool_schemas(),
        turns=turns,
        submissions=submissions,
        stop_reason="budget_spent" if len(verdicts) == RULES.submissions else "model_stopped",
        outcome="unmeasured" if any(verdict.reward is None for verdict in verdicts) else "measured",
    )
