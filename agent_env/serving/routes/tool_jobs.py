"""The jobs that earn nothing, for a client whose episodes run in its own process."""

from functools import partial
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, Response

from agent_env.env import run_job
from agent_env.jobs import CompileJob, ProfileJob, RunJob, SanitizeJob, ToolJob
from agent_env.records import CompileResult, ProfileResult, SanitizeResult, ScriptResult
from agent_env.remote.wire import CompileRequest, ScoreRequest
from agent_env.serving.routes.scoring import OF_A_VERDICT, key_of, require_fingerprint
from agent_env.serving.service import Service, TheService

router = APIRouter(prefix="/v1", tags=["tools"], responses=OF_A_VERDICT)


@router.post("/compile", response_model=CompileResult)
async def compile_file(service: TheService, request: CompileRequest) -> Any:
    """Build a file without running it, as `compile_kernel` does."""
    job = CompileJob(task=service.task(request.task), kernel_code=request.kernel_code, assembly=request.assembly)
    return await _answer(service, request, job)


@router.post("/run", response_model=ScriptResult)
async def run(service: TheService, request: ScoreRequest) -> Any:
    """Run `kernel_code` as a script in the sandbox, as `run_python` does."""
    return await _answer(service, request, RunJob(task=service.task(request.task), kernel_code=request.kernel_code))


@router.post("/profile", response_model=ProfileResult)
async def profile(service: TheService, request: ScoreRequest) -> Any:
    """Profile a submission without checking it, as `profile_kernel` does."""
    return await _answer(service, request, ProfileJob(task=service.task(request.task), kernel_code=request.kernel_code))


@router.post("/sanitize", response_model=SanitizeResult)
async def sanitize(service: TheService, request: ScoreRequest) -> Any:
    """Call a submission under compute-sanitizer, as `agent-env recheck` does."""
    job = SanitizeJob(task=service.task(request.task), kernel_code=request.kernel_code)
    return await _answer(service, request, job)


async def _answer(service: Service, request: ScoreRequest, job: ToolJob[Any]) -> Any:
    require_fingerprint(service, request)
    result = await service.queue.verdict(partial(run_job, service.env, job), key_of(job.kind, request))
    return result or Response(status_code=HTTPStatus.ACCEPTED)
