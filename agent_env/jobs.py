"""What an executor can be asked to do. Transports, routing and retries treat every kind of job alike."""

from abc import abstractmethod
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar, cast

from agent_env.records import (
    Assembly,
    CompileResult,
    Failure,
    Limits,
    Machine,
    ProfileResult,
    Record,
    SanitizeResult,
    ScoringOptions,
    ScriptResult,
    Status,
    Task,
    ToolResult,
    Verdict,
)
from agent_env.tf32 import uses_tf32


class JobResult(Protocol):
    @property
    def status(self) -> Status: ...
    @property
    def machine(self) -> Machine | None: ...
    def model_dump_json(self) -> str: ...


Result = TypeVar("Result", bound=JobResult)
Unpaid = TypeVar("Unpaid", bound=ToolResult)


class Job(Record, Generic[Result]):
    kind: ClassVar[str]
    """Its name in messages, and its route on a server."""

    task: Task

    def screened(self, limits: Limits) -> Self:
        """The job to send. Raises a `Failure` that is certain without a worker."""
        return self

    @abstractmethod
    def parse_result(self, text: str | bytes) -> Result: ...

    @abstractmethod
    def failed(self, failure: Failure, options: ScoringOptions, machine: Machine | None) -> Result:
        """Its result if no worker gave one."""


class VerdictJob(Job[Verdict]):
    def parse_result(self, text: str | bytes) -> Verdict:
        return Verdict.model_validate_json(text)

    def failed(self, failure: Failure, options: ScoringOptions, machine: Machine | None) -> Verdict:
        return Verdict(
            status=failure.status,
            phase=failure.phase,
            cause=failure.cause,
            task_id=self.task.id,
            task_sha256=self.task.sha256,
            device=options.device or ("cpu" if machine and not machine.gpu else "cuda"),
            tf32=uses_tf32(self.task.source, options.tf32),
            machine=machine,
        )


class ScoreJob(VerdictJob):
    """Build, check and time a submission."""

    kind: ClassVar[str] = "score"

    kernel_code: str

    def screened(self, limits: Limits) -> Self:
        return self.model_copy(update={"kernel_code": _screened_code(self.kernel_code, limits)})


class ValidateJob(VerdictJob):
    """The verdict of the task's own reference: `correct`, or why the task can't be scored."""

    kind: ClassVar[str] = "validate"


class BaselineJob(VerdictJob):
    """As `ValidateJob`, once every form of the reference is timed."""

    kind: ClassVar[str] = "baseline"


class Receipt(Record):
    """Says that a worker has taken on a task to prepare, and nothing of how that ends."""

    status: Status = "correct"
    machine: Machine | None = None


class PrepareJob(Job[Receipt]):
    """Starts the work of a `BaselineJob` in the worker's background. It is answered at once, so it holds no place."""

    kind: ClassVar[str] = "prepare"

    def parse_result(self, text: str | bytes) -> Receipt:
        return Receipt.model_validate_json(text)

    def failed(self, failure: Failure, options: ScoringOptions, machine: Machine | None) -> Receipt:
        return Receipt(status=failure.status, machine=machine)


class ToolJob(Job[Unpaid]):
    """Work on a model's code that has no judge, and so no verdict."""

    result_type: ClassVar[type[Any]]

    kernel_code: str

    def screened(self, limits: Limits) -> Self:
        return self.model_copy(update={"kernel_code": _screened_code(self.kernel_code, limits)})

    def parse_result(self, text: str | bytes) -> Unpaid:
        return cast(Unpaid, self.result_type.model_validate_json(text))

    def failed(self, failure: Failure, options: ScoringOptions, machine: Machine | None) -> Unpaid:
        result = self.result_type(status=failure.status, phase=failure.phase, cause=failure.cause, machine=machine)
        return cast(Unpaid, result)


class CompileJob(ToolJob[CompileResult]):
    """Build a file, with no device."""

    kind: ClassVar[str] = "compile"
    result_type: ClassVar[type[Any]] = CompileResult

    assembly: Assembly | None = None


class RunJob(ToolJob[ScriptResult]):
    """Run `kernel_code` as a script, on the device."""

    kind: ClassVar[str] = "run"
    result_type: ClassVar[type[Any]] = ScriptResult


class ProfileJob(ToolJob[ProfileResult]):
    """Call a submission's model under profilers, without checking it."""

    kind: ClassVar[str] = "profile"
    result_type: ClassVar[type[Any]] = ProfileResult


class SanitizeJob(ToolJob[SanitizeResult]):
    """Call a submission's model under compute-sanitizer. It is `correct` only if that watched it and found nothing."""

    kind: ClassVar[str] = "sanitize"
    result_type: ClassVar[type[Any]] = SanitizeResult


JOBS: dict[str, type[Job[Any]]] = {
    job.kind: job
    for job in (ScoreJob, ValidateJob, BaselineJob, PrepareJob, CompileJob, RunJob, ProfileJob, SanitizeJob)
}


def _screened_code(code: str, limits: Limits) -> str:
    """Sent, code that is too large or not Unicode would fail on the way, and so escape its 0."""
    code = code.removeprefix("\N{BYTE ORDER MARK}")
    try:
        size = len(code.encode())
    except UnicodeEncodeError as error:
        line = code.count("\n", 0, error.start) + 1
        raise Failure("compile_error", f"line {line}: a character is not valid Unicode.", "import") from None
    if size > limits.code_kb << 10:
        raise Failure("rejected", f"The file is larger than {limits.code_kb} KB.", "import")
    return code
