"""The counters here are made up. Only the GPU tests meet real ones."""

from types import SimpleNamespace

import pytest

from agent_env.backward import with_backward
from agent_env.env import run_job
from agent_env.jobs import CompileJob, ProfileJob
from agent_env.records import (
    Advice,
    Bound,
    GpuSpecs,
    KernelCounters,
    KernelResources,
    KernelTime,
    Machine,
    ProfileResult,
)
from agent_env.sandbox.contract.control import control_code, control_task
from agent_env.sandbox.runner.nvidia_reports import METRICS
from agent_env.sandbox.runner.nvidia_tools import STANDALONE
from agent_env.tools.advice import describe_advice
from agent_env.tools.diagnosis import diagnose
from agent_env.tools.profile_kernel import ProfileKernel
from tests.tools.flawed_kernels import FLAWED, SOUND, TASK
from tests.tools.playing import answer

NAME = "void mine::scale<float>(float const*)"
LIMITS = {"multiprocessors": 132, "registers_per_multiprocessor": 65536, "max_threads_per_multiprocessor": 2048}
GPU = GpuSpecs(**dict.fromkeys(GpuSpecs.model_fields, 1) | {"name": "", "compute_capability": "9.0"} | LIMITS)
MACHINE = Machine(sandbox="none", gpu=GPU, cpu="", torch="", compiler="", cuda="")
STREAMING = dict.fromkeys(METRICS, 0) | {
    **{"duration_ns": 5e4, "dram_percent": 85, "sm_percent": 20, "occupancy_percent": 80, "registers": 16},
    **{"blocks": 65536, "block_threads": 256, "blocks_by_warps": 8, "blocks_by_hardware": 32},
    **{"blocks_by_registers": 16, "blocks_by_shared_memory": 32},
    **{"load_requests": 1000, "load_sectors": 4000, "load_used_percent": 100},
    **{"store_requests": 1000, "store_sectors": 4000, "store_used_percent": 100},
}
IDLE = {"dram_percent": 10, "occupancy_percent": 12}


def profile(counters=None, launches=1, busy_us=50, call_us=52, **resources):
    compiled = {"registers": 16, "shared_bytes": 0, "stack_bytes": 0, "spill_bytes": 0} | resources
    return ProfileResult(
        status="correct",
        machine=MACHINE,
        call_us=call_us,
        times=[KernelTime(name=NAME, launches=launches, call_us=busy_us)],
        resources=[KernelResources(name=NAME, **compiled)],
        counters=[] if counters is None else [KernelCounters(name="scale", **STREAMING | counters)],
    )


@pytest.mark.parametrize(
    ("given", "cause", "says"),
    [
        (profile({}), "memory", "mine::scale<float> is bound by memory bandwidth, at 85%"),
        (profile({"sm_percent": 90}), "compute", "90% of the SMs'"),
        (profile({"dram_percent": 30}), "latency", "more loads in flight"),
        (
            profile({"load_sectors": 32000, "load_used_percent": 12.5}),
            "uncoalesced",
            "loads: a warp touches 32 sectors",
        ),
        (profile({"load_sectors": 1000, "load_used_percent": 12.5}), "memory", "bandwidth"),
        (profile({"load_sectors": 16000}), "memory", "bandwidth"),
        (profile({"load_sectors": 16000, "load_used_percent": 0}), "memory", "bandwidth"),
        (profile({"shared_wavefronts": 32000, "bank_conflicts": 31000}), "bank_conflicts", "32.0 times the passes"),
        (profile({"shared_wavefronts": 2000, "bank_conflicts": 50}), "memory", "bandwidth"),
        (profile({"local_load_sectors": 8000}, spill_bytes=64), "spills", "spills registers to local memory: 50%"),
        (profile({"local_load_sectors": 8000}, stack_bytes=64), "spills", "keeps an array"),
        (profile(IDLE | {"blocks_by_shared_memory": 1}), "occupancy", "only 1 of its blocks, because of its shared"),
        (profile(IDLE | {"blocks": 8}), "occupancy", "8 blocks of 256 threads, for 132 SMs"),
        (profile({"occupancy_percent": 12, "sm_percent": 90}), "compute", "instructions"),
        (profile(IDLE, launches=256, busy_us=500, call_us=900), "launches", "256 in a call, of 2.0 us each"),
        (profile({}, call_us=400), "host", "idle for 350.0 us"),
        (profile(spill_bytes=64, stack_bytes=64), "spills", "64 bytes for each thread"),
        (profile(registers=255), "occupancy", "only 13% occupancy"),
    ],
)
def test_the_first_cause_is_named(given, cause, says):
    first = diagnose(given)[0]
    assert (first.cause, says in first.text) == (cause, True), first


def test_without_counters_no_limit_is_guessed():
    assert diagnose(profile()) == []


def test_the_stack_of_a_sine_is_not_taken_for_an_array():
    assert diagnose(profile(stack_bytes=40)) == []


def test_an_autotuned_kernel_is_not_given_the_registers_of_another_config():
    one = profile()
    other = one.resources[0].model_copy(update={"registers": 99})
    lines = [
        describe_advice(Advice(times=one.times, resources=[*one.resources, each]), "cuda")[1]
        for each in (one.resources[0], other)
    ]
    assert ["registers" in line for line in lines] == [True, False]


@pytest.mark.parametrize("backward", [False, True])
def test_a_forward_pass_is_not_held_against_the_bound_of_both_passes(backward):
    tool = ProfileKernel(SimpleNamespace(task=with_backward(TASK) if backward else TASK, device="cuda"))
    bound = Bound.model_construct(call_us=26, limit="memory", bytes=1000, flops=0)
    text = tool.feedback(None, profile().model_copy(update={"bound": bound}))
    assert ("at 50% of that speed" in text, "forward pass alone" in text) == (not backward, backward)


def test_on_the_cpu_it_gives_the_time_the_operators_and_the_bound(cpu):
    text, cost = answer(cpu, "profile_kernel", kernel_code=control_code("cpu").replace("run(x)", "run(x.abs())"))
    assert text.startswith("A call takes ") and "\n- aten::abs: " in text and "Lower bound on this device" in text
    assert 0 < cost.device_s < cost.total_s


def test_a_failure_is_told_as_for_a_submission(cpu):
    text, _ = answer(cpu, "profile_kernel", kernel_code=control_code("cpu").replace("ext.run(x)", "print(7) + 1"))
    assert text.startswith("Runtime error.\nTypeError") and text.endswith("Its last output:\n7")


@pytest.mark.full
@pytest.mark.parametrize("flaw", FLAWED)
def test_only_the_kernel_that_is_meant_to_spills(compile_only, flaw):
    result = run_job(compile_only, CompileJob(task=TASK, kernel_code=FLAWED[flaw]))
    assert [each.spill_bytes > 0 for each in result.resources] == [flaw == "spills"], result.cause


@pytest.mark.gpu
@pytest.mark.parametrize("flaw", [*FLAWED, None])
def test_the_planted_flaw_is_named_first(envs, flaw):
    result = run_job(envs("cuda"), ProfileJob(task=TASK, kernel_code=FLAWED.get(flaw, SOUND)))
    found = diagnose(result)
    print(result.model_dump_json(indent=1), *(each.text for each in found), sep="\n")
    assert result.counters, result.cause or result.no_counters_because
    assert found[0].cause in ([flaw] if flaw else ["memory", "latency"])


@pytest.mark.gpu
def test_a_triton_kernel_has_counters_too(envs):
    result = run_job(envs("cuda"), ProfileJob(task=control_task(), kernel_code=control_code("triton")))
    assert [each.name for each in result.counters] == ["square_plus_one"], result.cause or result.no_counters_because


def test_the_program_that_nvidias_tools_start_calls_the_model(cpu):
    """A script has built the same library, and stands in for the tool."""
    code = control_code("cpu").replace("ext.run(x)", "print('called with', ext.run(x).shape)")
    script = f"""{code}
import json, pathlib, re, subprocess, sys
support = re.search(r"/\\S+/support.so", open("/proc/self/maps").read())[0]
libraries = {{str(next(pathlib.Path.cwd().glob("*.so"))): [source, "", []]}}
plan = dict(libraries=libraries, support_library=support, built_name="extension")
pathlib.Path("plan.json").write_text(json.dumps(plan | dict(tf32=False, device="cpu", caches=[])))
pathlib.Path("submission.py").write_text({code!r})
pathlib.Path("standalone.py").write_text({STANDALONE!r})
program = subprocess.Popen([sys.executable, "standalone.py"])
while program.poll() is None:
    pathlib.Path("waiting").unlink(missing_ok=True)
"""
    printed = answer(cpu, "run_python", code=script)[0].partition("It printed:\n")[2].splitlines()
    # A CUDA build of torch warns that it finds no GPU.
    assert [line for line in printed if "No CUDA runtime" not in line] == ["called with torch.Size([4096])"]
