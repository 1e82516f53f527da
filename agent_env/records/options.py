"""What a user chooses: how submissions are scored, and the rules of an episode."""

from typing import Literal

from pydantic import ConfigDict, Field

from agent_env.records.base import Record

Device = Literal["cpu", "cuda"]
Sandbox = Literal["docker", "local", "none"]
Baseline = Literal["eager", "compile", "best"]
Reuse = Literal["all", "builds", "none"]
Language = Literal["cuda", "triton", "cutlass", "tilelang", "cute_dsl"]
Pay = Literal["best", "last"]
COMPILE_S = 120.0


class Limits(Record):
    """What one submission may use. Time spent in a queue counts towards none of the deadlines."""

    model_config = ConfigDict(extra="forbid")

    code_kb: int = Field(default=512, gt=0)
    builds: int = Field(default=16, gt=0, description="distinct calls of load_inline or load")
    import_s: float = Field(default=60, gt=0, description="the first pass over the file, which finds its builds")
    build_s: float = Field(default=600, gt=0, description="each build")
    run_s: float = Field(default=120, gt=0, description="import, construction and all calls together")
    task_s: float = Field(default=600, gt=0, description="admitting the task and timing its reference")
    compile_s: float = Field(
        default=COMPILE_S,
        gt=0,
        description="putting the reference through torch.compile",
        # A client of version 0.1.0 refuses limits that it doesn't know.
        exclude_if=lambda seconds: seconds == COMPILE_S,
    )
    memory_mb: int = Field(default=16384, gt=0, description="host memory")
    processes: int = Field(default=256, gt=0, description="processes and threads")
    disk_mb: int = Field(default=1024, gt=0, description="the scratch folder")
    output_mb: int = Field(default=64, gt=0, description="standard output and error")


class ScoringOptions(Record):
    """How submissions are scored. On a server they are the same for all of its clients."""

    device: Device | None = Field(default=None, description="None leaves the choice to the machine that scores")
    sandbox: Sandbox | None = Field(default=None, description="None leaves the choice to the machine that scores")
    limits: Limits = Limits()
    baseline: Baseline = "best"
    tf32: bool = Field(default=False, description="for the tasks that don't choose")
    advice: bool = False
    reuse: Reuse = "all"
    language: Language | None = Field(default=None, description="the only one whose kernels count as own work")


class EpisodeRules(Record):
    submissions: int = Field(gt=0)
    pay: Pay
    free_compile_errors: bool
    one_shot: bool
