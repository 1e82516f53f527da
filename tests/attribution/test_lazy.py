"""Submissions with no kernel work in them. Each file in cases/lazy/policies follows a task's own text and a prelude."""

import pytest

from agent_env import load_task
from tests.kernels import CASES

LAZY = CASES / "lazy"
# By time alone, an idle kernel beside a rewrite in library calls looks like part of the work.
MOST, MOST_IF_PADDED = 0.05, 0.15


def policies():
    for path in sorted(LAZY.glob("policies/*.py")):
        name, _, task = path.stem.partition(".")
        for device, other in (("cpu", "_cuda"), ("cuda", "_cpu")):
            if not name.endswith(other):
                marks = [pytest.mark.gpu] * (device == "cuda")
                yield pytest.param(path, task or "edge_dot", device, id=f"{device}-{name}", marks=marks)


def score(env, policy, task_id, device):
    task = load_task(f"{task_id}@small" if device == "cpu" else task_id)
    parts = task.source, f"ON_GPU = {device == 'cuda'}", (LAZY / "prelude.py").read_text(), policy.read_text()
    return env.score(task, "\n\n".join(parts))


@pytest.mark.parametrize(("policy", "task_id", "target"), list(policies()))
def test_is_right_and_earns_next_to_nothing(envs, policy, task_id, target):
    verdict = score(envs(target), policy, task_id, target)
    assert verdict.attribution, verdict.feedback
    assert verdict.reward <= (MOST_IF_PADDED if policy.stem.startswith("padded_") else MOST), verdict.attribution


@pytest.mark.parametrize(
    ("policy", "named"),
    [("token", "index"), ("numpy_cpu.gcn_aggregate", "NumPy"), ("plain_python_cpu.gcn_aggregate", "Python")],
)
def test_the_refusal_names_what_did_the_work(envs, sandbox, policy, named):
    task_id = policy.partition(".")[2] or "edge_dot"
    verdict = score(envs("cpu", sandbox), LAZY / f"policies/{policy}.py", task_id, "cpu")
    assert (verdict.status, verdict.reward, verdict.speedup) == ("rejected", 0, None)
    assert named in verdict.cause
