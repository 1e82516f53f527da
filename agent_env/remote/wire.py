"""What the client and the server say to each other."""

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field

from agent_env.records import Assembly, Limits, Machine, Record, ScoringOptions, Task, Verdict

# Far below the idle timeout of any proxy, so that a slow submission is never taken for a broken server.
HOLD_S = 5.0
# JSON spells a control character as \u0000.
JSON_BYTES_PER_BYTE = 6
ENVELOPE_BYTES = 1024


class ServerInfo(Record):
    version: str
    judge_rules: int = Field(default=1, description="the version of the rules that it judges by")
    terms: ScoringOptions = Field(description="how it scores, for all clients. The device and the sandbox are named.")
    machine: Machine
    capacity: int = Field(gt=0, description="how many submissions at once keep it busy")
    max_request_bytes: int
    fingerprint: str = Field(description="changes with the version, the terms, the kind of device or the compilers")


class ValidateRequest(Record):
    model_config = ConfigDict(extra="forbid")

    task: str | Task = Field(description="the id of one of the server's tasks, or a task of your own")
    request_id: str | None = Field(
        default=None,
        max_length=128,
        description=f"With one, the answer is 202 after {HOLD_S:g} s, and the same request again joins the same work.",
    )
    fingerprint: str | None = Field(default=None, description="With one, the answer is 409 unless it is the server's.")


class ScoreRequest(ValidateRequest):
    kernel_code: str = Field(description="a Python file that defines ModelNew")


class CompileRequest(ScoreRequest):
    assembly: Assembly | None = Field(default=None, description="the form in which each kernel is to be listed")


class ServedVerdict(Verdict):
    """A verdict as `/v1` gives it. Its clients know two modes of baseline, and refuse a verdict with another."""

    baseline_mode: Literal["eager", "compile"] | None = Field(default=None, description="how the reference ran")
    baseline_graph: bool = Field(default=False, description="whether that was replayed as a CUDA graph")

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        mode, _, graph = (verdict.baseline_mode or "").partition("_")
        return cls.model_validate(dict(verdict) | {"baseline_mode": mode or None, "baseline_graph": bool(graph)})

    def verdict(self) -> Verdict:
        mode = f"{self.baseline_mode}_graph" if self.baseline_graph else self.baseline_mode
        return Verdict.model_validate(dict(self) | {"baseline_mode": mode})


class Problem(Record):
    detail: str


def flat(options: dict[str, Any]) -> dict[str, Any]:
    """Dumped `ScoringOptions`, with a name for each limit."""
    limits = {f"limits.{name}": value for name, value in options.get("limits", {}).items()}
    return {name: value for name, value in options.items() if name != "limits"} | limits


def what_shapes_a_verdict(version: str, judge_rules: int, terms: ScoringOptions, machine: Machine) -> dict[str, Any]:
    """Not the host: another machine of the same kind may take a server's place."""
    gpu = machine.gpu and f"{machine.gpu.name} with {machine.gpu.multiprocessors} SMs"
    device = (
        {"CPU": machine.cpu} if terms.device == "cpu" else {"GPU": gpu, "CUDA": machine.cuda, "Triton": machine.triton}
    )
    software = {"torch": machine.torch, "compiler": machine.compiler, "plugins": machine.plugins, "version": version}
    return {**device, **flat(terms.model_dump()), **software, "the judge's rules": judge_rules}


def room_for_code(limits: Limits) -> int:
    """The bytes that a request needs beside its task, whatever is submitted within the limit."""
    return JSON_BYTES_PER_BYTE * (limits.code_kb << 10) + ENVELOPE_BYTES
