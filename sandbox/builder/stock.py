"""Torch's own build, for whatever the fast path can't take."""

import os
import subprocess
from pathlib import Path
from typing import Any
from unittest import mock

from torch.utils import cpp_extension

from agent_env.sandbox.builder.assembly import KEEP_FLAG
from agent_env.sandbox.builder.diagnostics import parse_errors, parse_warnings
from agent_env.sandbox.builder.job import BuildJob, BuildOutput, CompileFailed
from agent_env.sandbox.builder.resources import REPORT_FLAG, parse_resources
from agent_env.sandbox.contract.builds import ARCH_LIST, CUDA_FILE, MAIN_FILE, MODULE_NAME, Diagnostic

ABSENT_FROM_CPU_TORCH = ("-lc10_cuda", "-ltorch_cuda")


def arch_flags(job: BuildJob) -> list[str]:
    """The `-gencode` flags that stock gives nvcc."""
    with mock.patch.dict(os.environ, {ARCH_LIST: job.arch_list}):
        return cpp_extension._get_cuda_arch_flags(list(job.request.cuda_cflags))


def build_stock(job: BuildJob) -> BuildOutput:
    request, toolchain = job.request, job.toolchain
    folder = Path("stock").absolute()
    folder.mkdir()
    os.environ.update({ARCH_LIST: job.arch_list, "MAX_JOBS": "2"})
    # A CPU build of torch doesn't look for the toolkit.
    cpp_extension.CUDA_HOME = str(toolchain.cuda_home) if toolchain.cuda_home else None
    stock_link_flags = cpp_extension._prepare_ldflags

    def link_flags(*arguments: Any) -> list[str]:
        found = stock_link_flags(*arguments)
        return [flag for flag in found if toolchain.torch_has_cuda or flag not in ABSENT_FROM_CPU_TORCH]

    outputs: list[bytes] = []
    stock_run = subprocess.run

    def run_and_capture(*arguments: Any, **keywords: Any) -> Any:
        """Torch throws away what the compilers of a successful build print."""
        done = stock_run(*arguments, **keywords)
        outputs.append(done.stdout if isinstance(done.stdout, bytes) else b"")
        return done

    reports = [REPORT_FLAG, *[KEEP_FLAG] * bool(request.assembly)]
    options: dict[str, Any] = {
        "name": MODULE_NAME,
        "extra_cflags": [*request.cflags, *toolchain.missing_cuda_flags],
        "extra_cuda_cflags": [*reports, *request.cuda_cflags, *toolchain.missing_cuda_flags],
        "extra_ldflags": list(request.ldflags),
        "extra_include_paths": list(request.include_paths),
        "build_directory": str(folder),
        "with_cuda": request.with_cuda,
    }
    try:
        for name, text in request.files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, encoding="utf-8")
        # The library is the submission's code, so it is never loaded here.
        with (
            mock.patch.multiple(cpp_extension, _import_module_from_library=mock.Mock(), _prepare_ldflags=link_flags),
            # Torch would delete what an earlier `use_pch=True` left in its own folder, which a builder can't write to.
            mock.patch.object(cpp_extension, "remove_extension_h_precompiler_headers", create=True),
            mock.patch.object(subprocess, "run", run_and_capture),
        ):
            if request.compiled_files:
                cpp_extension.load(sources=list(request.compiled_files), **options)
            else:
                cpp_extension.load_inline(
                    cpp_sources=f'#line 1 "{MAIN_FILE}"\n{request.cpp}',
                    cuda_sources=request.cuda and f'#line 1 "{CUDA_FILE}"\n{request.cuda}',
                    functions=None if request.functions is None else list(request.functions),
                    no_implicit_headers=not request.implicit_headers,
                    **options,
                )
    except (RuntimeError, OSError, ValueError) as error:
        error_lines = [line for line in str(error).splitlines() if line and not line.startswith("ninja: build stopped")]
        fallback = Diagnostic(message=error_lines[-1][-300:].replace(str(Path.cwd()), "."))
        raise CompileFailed(parse_errors(str(error)) or [fallback]) from error
    output = b"".join(outputs).decode(errors="replace")
    resources = parse_resources(output, job.capability)
    return BuildOutput(library=folder / f"{MODULE_NAME}.so", resources=resources, warnings=parse_warnings(output))
