"""What an executor can be asked to do. Transports, routing and retries treat every kind of job alike."""

from abc import abstractmethod
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from agent_env.records import Failure, Limits, Machine, Record, ScoringOptions, Status, Task, Verdict
from agent_env.tf32 import uses_tf32


class JobResult(Protocol):
    @property
    def status(self) -> Status: ...
    @property
    def machine(self) -> Machine | None: ...
    def model_dump_json(self) -> str: ...


Result = TypeVar("Result", bound=JobResult)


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
        """Sent, code that is too large or not Unicode would fail on the way, and so escape its 0."""
        code = self.kernel_code.removeprefix("\N{BYTE ORDER MARK}")
        try:
            size = len(code.encode())
        except UnicodeEncodeError as error:
            line = code.count("\n", 0, error.start) + 1
            raise Failure("compile_error", f"line {line}: a character is not valid Unicode.", "import") from None
        if size > limits.code_kb << 10:
            raise Failure("rejected", f"The file is larger than {limits.code_kb} KB.", "import")
        return self.model_copy(update={"kernel_code": code})


class ValidateJob(VerdictJob):
    """The verdict of the task's own reference: `correct`, or why the task can't be scored."""

    kind: ClassVar[str] = "validate"


JOBS: dict[str, type[Job[Any]]] = {job.kind: job for job in (ScoreJob, ValidateJob)}
