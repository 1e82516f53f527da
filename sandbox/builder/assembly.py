"""Each kernel's PTX or SASS, less what only tools need."""

import importlib.util
import re
import subprocess
from pathlib import Path

from agent_env.records import MAX_KERNEL_NAME_CHARS, MAX_KERNELS
from agent_env.sandbox.builder.job import BuildJob
from agent_env.sandbox.builder.resources import demangled

KEEP_FLAG = "--keep"
PTX_KERNEL = re.compile(r"^(?:\.\w+ )?\.entry ([\w$]+).*?^\}", re.DOTALL | re.MULTILINE)
PTX_NOISE = re.compile(r"\s*(//|\.loc\b|\$L__(tmp|func_)|$)")
SASS_KERNEL = re.compile(r"^\.text\.([\w$]+):$", re.MULTILINE)
SASS_LINE = re.compile(r"^(?:\s*/\*[0-9a-f]+\*/\s+(?!NOP|\.)(.*?) ?;|(\.L_\w+:))", re.MULTILINE)
NO_DISASSEMBLER = "SASS can't be shown, since this machine has no nvdisasm. Ask for PTX."


def kept_assembly(job: BuildJob) -> dict[str, str]:
    """From the files that nvcc has kept in the working folder. Of several architectures, the newest."""
    suffix = {None: None, "ptx": "*.ptx", "sass": "*.cubin"}[job.request.assembly]
    found: dict[str, str] = {}
    for path in sorted(Path().rglob(suffix), key=lambda path: (len(path.name), path)) if suffix else ():
        found |= assembly_in(path, job)
    return found


def assembly_in(path: Path, job: BuildJob) -> dict[str, str]:
    if path.suffix == ".ptx":
        kernels = split_ptx(path.read_text(errors="replace"))
    elif disassembler := find_disassembler(job.toolchain.cuda_home):
        kernels = split_sass(subprocess.run([disassembler, "-c", path], capture_output=True, text=True).stdout)
    else:
        return {"": NO_DISASSEMBLER}
    names = [name[:MAX_KERNEL_NAME_CHARS] for name in demangled(list(kernels)[:MAX_KERNELS])]
    return dict(zip(names, kernels.values(), strict=False))


def split_ptx(text: str) -> dict[str, str]:
    return {
        kernel[1]: "\n".join(" ".join(line.split()) for line in kernel[0].splitlines() if not PTX_NOISE.match(line))
        for kernel in PTX_KERNEL.finditer(text)
    }


def split_sass(text: str) -> dict[str, str]:
    _, *parts = SASS_KERNEL.split(text)
    bodies = ["\n".join(instruction or label for instruction, label in SASS_LINE.findall(part)) for part in parts[1::2]]
    return dict(zip(parts[::2], bodies, strict=True))


def find_disassembler(cuda_home: Path | None) -> Path | None:
    """A slim toolkit has none, and Triton brings its own."""
    candidates = [cuda_home / "bin/nvdisasm"] if cuda_home else []
    if (triton := importlib.util.find_spec("triton")) and triton.origin:
        candidates.append(Path(triton.origin).parent / "backends/nvidia/bin/nvdisasm")
    return next(filter(Path.exists, candidates), None)
