"""The protocol, without its packages. tests/integrations has its real clients."""

import base64
import json

import pytest

from agent_env.serving.kernelgym.records import GymResult
from agent_env.serving.kernelgym.sections import as_one_file
from tests.kernels import task
from tests.runs.samples import TASK, attribution, stored, verdict
from tests.serving.rig import TOKEN, Http
from tests.serving.sections import three_sections


def evaluate(server, code, name="a/1", **fields):
    body = {"task_id": name, "reference_code": TASK.source, "kernel_code": code, "num_perf_trials": 100} | fields
    return server.post("/kernelgym/evaluate", body=json.dumps(body), headers={"Content-Type": "application/json"})


def test_a_result_can_be_fetched_after_its_status_and_is_recorded_once(serve, tmp_path, threads):
    server = serve(record=tmp_path)
    assert server.get("/kernelgym/status/a/1").status == 404
    posts = [threads.submit(evaluate, server, "correct held") for _ in range(2)]
    server.wait_for("submissions", 1)
    assert server.get("/kernelgym/status/a/1").json()["status"] == "processing"
    server.scorer.gate.set()
    first, second = (each.result().json() for each in posts)
    assert first == second == server.get("/kernelgym/results/a/1").json()
    assert [first[key] for key in ("status", "correctness", "speedup", "kernel_runtime")] == ["completed", True, 2, 0.5]
    assert len(server.scorer.scored) == len(stored(tmp_path)) == 1


def test_an_unmeasured_kernel_is_never_called_wrong_and_a_retry_scores_it_again(server):
    assert [evaluate(server, "infra_error").status for _ in range(2)] == [503, 503] and len(server.scorer.scored) == 2
    for code in ("infra_error", "raise", "task_error"):
        evaluate(server, code)
        result = server.get("/kernelgym/results/a/1").json()
        assert (result["status"], result["correctness"], result["speedup"]) == ("failed", None, None)


def test_a_submissions_own_fault_is_a_completed_result(server):
    result = evaluate(server, "\ud800").json()
    assert (result["status"], result["compiled"], result["error_code"]) == ("completed", False, "COMPILATION_ERROR")


def test_three_sections_are_scored_as_one_file_and_a_reply_without_them_is_no_bad_request(server):
    results = [evaluate(server, code, backend="cuda_agent").json() for code in (three_sections("cuda"), "I give up.")]
    assert server.scorer.scored == [as_one_file(three_sections("cuda")), "I give up."]
    assert [each["status"] for each in results] == ["completed"] * 2


def test_the_file_of_three_sections_builds_quickly_and_runs(envs, device):
    found = envs(device).score(task("return x + 1"), as_one_file(three_sections(device)))
    assert (found.status, [build.path for build in found.builds]) == ("correct", ["fast"]), found.cause


@pytest.mark.full
def test_the_section_of_cuda_is_compiled(compile_only):
    found = compile_only.score(task("return x + 1"), as_one_file(three_sections("cuda")))
    assert "compiled, without errors" in found.cause and [build.path for build in found.builds] == ["fast"]


def test_coverage_is_the_own_share_and_library_work_is_a_decoy():
    part = GymResult.of("a", verdict(attribution=attribution(0.25))).metadata
    assert part["custom_kernel_cuda_time_in_profiling_us"] / part["total_kernel_run_time_in_profiling_us"] == 0.75
    assert GymResult.of("a", verdict("rejected", phase="run", attribution=attribution(1.0))).decoy_kernel
    assert not GymResult.of("a", verdict("rejected", phase="import")).decoy_kernel


@pytest.mark.parametrize(
    "field", [{"backend": "tvm_ffi"}, {"entry_point": "A; import os"}, {"entry_point": "A\n"}, {"task_id": ""}]
)
def test_what_cannot_be_served_is_named(server, field):
    answer = evaluate(server, "correct", **field)
    assert answer.status == 422 and next(iter(field)) in answer.json()["detail"]


def test_the_token_may_be_the_urls_password_on_these_routes_alone(serve):
    stranger = Http(serve(token=TOKEN).url)

    def status(path, password):
        basic = base64.b64encode(f"anyone:{password}".encode()).decode()
        return stranger.get(path, headers={"Authorization": f"Basic {basic}"}).status

    assert [status("/kernelgym/status/a", each) for each in (TOKEN, "wrong", "")] == [404, 401, 401]
    assert status("/v1/info", TOKEN) == stranger.get("/kernelgym/status/a", headers={"Authorization": "Basic é"}).status
    assert status("/v1/info", TOKEN) == 401 and stranger.get("/kernelgym/health").json() == {"status": "healthy"}
