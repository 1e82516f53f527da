"""What `doctor` can find out about this machine without starting a worker."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal

from agent_env.errors import SetupError
from agent_env.file_locks import MOUNT_ADVICE, NO_LOCKS, lacks_locks
from agent_env.records import Record, Sandbox
from agent_env.sandbox.builder.toolchain import find_compiler
from agent_env.sandbox.contract.checksums import CHECKSUMS, damaged_file
from agent_env.sandbox.host import image
from agent_env.sandbox.host.cores import GPU_TIMING_CORES, MIN_BUILDING_CORES, share_out
from agent_env.sandbox.host.gpus import Gpu, chosen_gpus
from agent_env.sandbox.host.local import cache_folder
from agent_env.sandbox.host.topology import Topology

MIN_FREE_CACHE_GB = 3


class Check(Record):
    name: str
    result: Literal["ok", "note", "FAIL"]
    detail: str


def check_gpus() -> tuple[list[Gpu], list[Check]]:
    """The GPUs that can score, and what is wrong with the others."""
    try:
        chosen = chosen_gpus()
    except SetupError as error:
        return [], [Check(name="GPU", result="FAIL", detail=str(error))]
    gpus = [gpu for gpu in chosen if not gpu.fault]
    checks = [Check(name="GPU", result="note" if gpus else "FAIL", detail=gpu.fault) for gpu in chosen if gpu.fault]
    if len(models := {gpu.name for gpu in gpus}) > 1:
        alike = ",".join(gpu.uuid for gpu in gpus if gpu.name == gpus[0].name)
        detail = f"{' and '.join(sorted(models))} give times that can't be compared. For one model, run"
        checks.append(Check(name="GPU", result="note", detail=f"{detail} `export CUDA_VISIBLE_DEVICES={alike}`."))
    return gpus, checks


def check_cores(topology: Topology, gpus: Sequence[Gpu]) -> Check:
    shares = share_out(topology, gpus)
    timing = [(*share.gpu_judge, *share.gpu_runner) or share.cpu_target for share in shares]
    detail = f"timing on {' and '.join(str(sorted(set(each))) for each in timing)}, "
    detail += f"building on {len(shares[0].building)}"
    detail += f", within a quota of {topology.quota:g}" if topology.quota else ""
    if not gpus or topology.core_count >= (needed := GPU_TIMING_CORES * len(gpus) + MIN_BUILDING_CORES):
        return Check(name="cores", result="ok", detail=detail)
    advice = f"`--cpus-per-task={needed}` in Slurm, `cpu: {needed}` in Kubernetes, or `docker run --cpus {needed}`"
    detail += f". Builds are slow and times are noisy with fewer than {needed} cores. Ask for at least {advice}."
    return Check(name="cores", result="note", detail=detail)


def check_docker(sandbox: Sandbox | None, gpus: Sequence[Gpu]) -> Check:
    required = sandbox == "docker"
    try:
        with closing(image.connect()) as client:
            name = image.require_image(client)
            # It is the default once it is built, so an image that doesn't suit the GPUs stops all scoring.
            required = required or not sandbox
            image.require_cuda_for(client, gpus)
            return Check(name="Docker", result="ok", detail=name)
    except (SetupError, OSError) as error:
        return Check(name="Docker", result="FAIL" if required else "note", detail=str(error))


def check_cache() -> Check:
    try:
        folder = cache_folder()
    except SetupError as error:
        return Check(name="cache", result="FAIL", detail=str(error))
    if lacks_locks(folder):
        advice = f"Run `export AGENT_ENV_CACHE=/var/tmp/agent-env-$USER`, or {MOUNT_ADVICE}."
        detail = f"a worker that is killed may leave {folder} locked, since {NO_LOCKS}. {advice}"
        return Check(name="cache", result="note", detail=detail)
    free_gb = shutil.disk_usage(folder).free >> 30
    if free_gb < MIN_FREE_CACHE_GB:
        advice = f"It needs about {MIN_FREE_CACHE_GB}: make room, or set AGENT_ENV_CACHE."
        return Check(name="cache", result="note", detail=f"{folder} has {free_gb} GB free. {advice}")
    return Check(name="cache", result="ok", detail=f"{folder}, {free_gb} GB free")


def missing_locks() -> Iterator[Check]:
    if lacks_locks(Path()):
        detail = f"no run can be kept in this folder, since {NO_LOCKS}. Pass `--out` on another, or {MOUNT_ADVICE}."
        yield Check(name="runs", result="note", detail=detail)


def damaged_headers() -> Iterator[Check]:
    """Those for unusual flags and for other toolchains too, which the known-good kernel doesn't use."""
    for checksums in sorted(cache_folder().glob(f"headers/*/[!.]*/{CHECKSUMS}")):
        if file := damaged_file(checksums.parent):
            shutil.rmtree(checksums.parent, ignore_errors=True)
            detail = f"{file} was damaged, so its folder is deleted, and is compiled again when it is needed."
            yield Check(name="headers", result="note", detail=detail)


def missing_compiler() -> Iterator[Check]:
    try:
        find_compiler()
    except SetupError as error:
        yield Check(name="C++ compiler", result="FAIL", detail=str(error))
