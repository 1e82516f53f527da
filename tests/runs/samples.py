from agent_env import Task, Verdict
from agent_env.records import Attribution, Bound, Timing
from agent_env.runs.folder import RunReader
from agent_env.runs.records import StoredEpisode, StoredSubmission

TASK = Task(id="square", domain="tests", source="class Model: ...\n")


def timing(call_us, noise_us=0.0):
    return Timing(
        call_us=call_us, noise_us=noise_us, alone_us=call_us, in_a_loop_us=None, calls_per_round=1, calls_timed=10
    )


def attribution(left=0.0):
    return Attribution(own_us=1, free_us=0, library_us=left * 100, reference_library_us=100, left=left)


def bound(call_us):
    return Bound(call_us=call_us, limit="memory", bytes=1, flops=1)


def verdict(status="correct", speedup=2.0, task=TASK, **fields):
    times = {"kernel": timing(1000 / speedup), "baseline": timing(1000)} if status == "correct" else {}
    return Verdict(status=status, task_id=task.id, task_sha256=task.sha256, device="cpu", **times | fields)


def stored(folder):
    """In the order of their writing."""
    with RunReader(folder) as run:
        return [each for _, each in run.stored_after(0)]


def episode(name, *verdicts, task=TASK, **fields):
    usual = {
        "group_id": task.id,
        "stop_reason": "budget_spent",
        "outcome": "measured",
        "submissions": [StoredSubmission(kernel_code=f"# {name} {n}", verdict=v) for n, v in enumerate(verdicts)],
    }
    return StoredEpisode(id=name, task_id=task.id, task_sha256=task.sha256, **usual | fields)
