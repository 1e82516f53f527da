"""Episodes with whole conversations, as rollouts store them."""

import json

from agent_env import Task
from agent_env.records import GpuSpecs, Machine
from agent_env.runs.folder import RunWriter
from agent_env.runs.records import StoredSubmission, Turn
from agent_env.tools.feedback import with_feedback
from agent_env.tools.schemas import tool_schemas
from tests.runs.samples import TASK, episode, verdict

OTHER_TASK = Task(id="cube", domain="tests", source="class Model: cube = 3\n")


def machine(gpu="NVIDIA H100"):
    specs = GpuSpecs(**dict.fromkeys(GpuSpecs.model_fields, 1) | {"name": gpu, "compute_capability": "9.0"})
    return Machine(sandbox="local", gpu=specs, cpu="Xeon", torch="2.11", compiler="g++ 12", cuda="13.0")


def scored(result, task=TASK, gpu="NVIDIA H100", **fields):
    """`result` is a speedup or a status."""
    plain = verdict(result, task=task) if isinstance(result, str) else verdict(speedup=result, task=task)
    return with_feedback(plain.model_copy(update={"device": "cuda", "machine": machine(gpu)} | fields))


def call(call_id, name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def code_of(name, number=0):
    return f'class ModelNew:\n    """µs"""\n    version = "{name} {number}"\n'


def conversation(name, *results, task=TASK, specs=True, codes=None, **fields):
    """Asks for the specs, then submits once for each result: a speedup, a status or a verdict."""
    messages = [{"role": "system", "content": "Write kernels."}, {"role": "user", "content": task.source}]
    submissions = []

    def turn(reasoning, tool, arguments, answer):
        call_id = f"{name}-{len(messages)}"
        calls = [call(call_id, tool, arguments)]
        messages.append({"role": "assistant", "content": None, "reasoning": reasoning, "tool_calls": calls})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": answer})
        return {"message": len(messages) - 2, "call_id": call_id}

    if specs:
        turn(f"{name} wants the specs", "get_gpu_specs", {}, '{"gpu": "H100"}')
    for number, result in enumerate(results):
        judged = scored(result, task) if isinstance(result, str | int | float) else result
        code = codes[number] if codes else code_of(name, number)
        place = turn(f"{name} thinks {number}", "submit_kernel", {"kernel_code": code}, judged.feedback)
        submissions.append(StoredSubmission(kernel_code=code, verdict=judged, **place))
    usual = {
        "model": "tiny",
        "messages": messages,
        "tools": tool_schemas(),
        "submissions": submissions,
        "turns": [Turn(message=n) for n, message in enumerate(messages) if message["role"] == "assistant"],
        "outcome": "unmeasured" if any(each.verdict.reward is None for each in submissions) else "measured",
    }
    return episode(name, task=task, **usual | fields)


def after_a_cut_call(name):
    """Rescoring keeps such a call in the messages, and makes no submission of it."""
    whole = conversation(name, 2.0, 2.0, codes=["class Mo\n...[ omitted 90 characters ]...\n", code_of(name)])
    return whole.model_copy(update={"submissions": whole.submissions[1:]})


def transcript(name, result=2.0, *, draft=False, repair="none", **fields):
    """As rescoring stores a text that has no prompt and no tools."""
    code = code_of(name)
    written = code if repair == "none" else code.replace("    ", "")
    message = {"role": "assistant", "content": f"Thus:\n```python\n{written}```"}
    if not draft:
        message["tool_calls"] = [call("x", "submit_kernel", {"kernel_code": written})]
    submission = StoredSubmission(
        kernel_code=code,
        verdict=scored(result),
        message=len(fields.get("opening", ())),
        draft=draft,
        repair=repair,
        original_code=None if repair == "none" else written,
    )
    messages = [*fields.pop("opening", ()), message]
    usual = {"messages": messages, "submissions": [submission], "source": f"logs/{name}.txt", "matched_by": "task_id"}
    return episode(name, **usual | fields)


def write_run(folder, episodes, tasks=(TASK, OTHER_TASK), kind="rollout", config=None):
    with RunWriter(folder, kind, config or {}) as run:
        # A commit for each episode would be most of these tests' time.
        run._execute("BEGIN")
        for task in tasks:
            run.add_task(task)
        for each in episodes:
            run.put(each)
        run._execute("COMMIT")
    return folder
