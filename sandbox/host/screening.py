"""What is settled about a submission before it reaches a cache or a worker."""

from agent_env.records import Limits, Method, Status, Task, Verdict
from agent_env.sandbox.contract.tf32 import uses_tf32
from agent_env.tools.feedback import with_feedback


def screen(task: Task, code: str, method: Method, limits: Limits) -> str | Verdict:
    """The code to score, or the verdict that refuses it."""

    def refusal(status: Status, cause: str) -> Verdict:
        return with_feedback(
            Verdict(
                status=status,
                phase="import",
                cause=cause,
                task_id=task.id,
                task_sha256=task.sha256,
                device=method.device or "cuda",
                tf32=uses_tf32(task.source, method.tf32),
            )
        )

    code = code.removeprefix("\N{BYTE ORDER MARK}")
    try:
        too_large = len(code.encode()) > limits.code_kb << 10
    except UnicodeEncodeError as error:
        line = code.count("\n", 0, error.start) + 1
        return refusal("compile_error", f"line {line}: a character is not valid Unicode.")
    return refusal("rejected", f"The file is larger than {limits.code_kb} KB.") if too_large else code
