"""The split build. It must succeed, fail and behave as stock load_inline does, or fall back with `NeedsStock`."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from agent_env.sandbox.builder import flags
from agent_env.sandbox.builder.assembly import KEEP_FLAG
from agent_env.sandbox.builder.cpp_text import NAME, Malformed, mask_of
from agent_env.sandbox.builder.diagnostics import (
    MODULE_FILE,
    is_final,
    missing_toolkit_part,
    parse_errors,
    parse_warnings,
)
from agent_env.sandbox.builder.flags import NeedsStock
from agent_env.sandbox.builder.header_names import HeaderNames, listing_for
from agent_env.sandbox.builder.job import BuildJob, BuildOutput, CompileFailed
from agent_env.sandbox.builder.resources import REPORT_FLAG, parse_resources
from agent_env.sandbox.builder.split import Half, Halves, hides_syntax, split
from agent_env.sandbox.builder.stock import arch_flags
from agent_env.sandbox.contract.builds import CUDA_FILE, MAIN_FILE, MODULE_NAME, Diagnostic

# Headers that reach a stock build through torch's. Each costs nvcc time, so it goes in only if its names are used.
BOTH_HALVES = {
    "cuda_fp16.h": r"_*half2?(_raw)?|__\w*half\w*|__h[a-z]\w*",
    "cuda_bf16.h": r"_*nv_bfloat\w+|__\w*bfloat16\w*",
}
DEVICE_HALF = {
    "cstdint": r"u?int\w+_t|U?INT\d+_M(AX|IN)|SIZE_MAX",
    "cfloat": r"(FLT|DBL)_(MAX|MIN|EPSILON)",
    "climits": r"U?(INT|L?LONG|SHRT|CHAR)_M(AX|IN)",
    "cstdio": r"printf",
    "cassert": r"assert",
    "limits": r"numeric_limits",
    "type_traits": r"is_same\w*|enable_if\w*|conditional\w*|is_floating_point\w*|is_integral\w*",
    "c10/util/Half.h": r"Half",
    "c10/util/BFloat16.h": r"BFloat16",
    "ATen/core/TensorAccessor.h": r"\w*TensorAccessor\w*",
    "ATen/OpMathType.h": r"opmath_type",
}
STD_ALGORITHMS = {
    "bits/stl_algobase.h": r"std\s*::\s*(min|max|swap)\b",
    "algorithm": r"std\s*::\s*(clamp\b|(min|max)\s*\(\s*\{)",
}


def build_fast(job: BuildJob) -> BuildOutput:
    return _FastBuild(job).run()


class _FastBuild:
    def __init__(self, job: BuildJob) -> None:
        self.job, self.request, self.toolchain = job, job.request, job.toolchain
        if job.stock_because:
            raise NeedsStock(job.stock_because)
        if self.request.files or not self.request.implicit_headers:
            raise NeedsStock("it brings its own files or headers")
        self.includes = [f"-I{path}" for path in self.request.include_paths]
        self.main_flags, self.host_half_flags = flags.flags_of_host_code(self.request)
        self.outputs: dict[str, str] = {}
        self.link_flags = flags.words(self.request.ldflags)

    def run(self) -> BuildOutput:
        halves = self._split() if self.request.cuda else None
        with ThreadPoolExecutor() as pool:
            steps = [pool.submit(self._compile_main)]
            if halves:
                steps.append(host := pool.submit(self._compile_host_half, halves))
                # Only the host's object file says which instances of a template are needed.
                if not (halves.template_kernels and host.exception()):
                    steps.append(pool.submit(self._compile_device_half, halves))
        if failures := [failure for step in steps if (failure := step.exception())]:
            final = [error for failure in failures if isinstance(failure, CompileFailed) for error in failure.errors]
            raise CompileFailed(sorted(final, key=lambda error: (error.file, error.line))) if final else failures[0]
        library = self._link([step.result() for step in steps])
        resources = parse_resources(self.outputs.get("device.cu", ""), self.job.capability)
        warnings = parse_warnings("\n".join(output for _, output in sorted(self.outputs.items())))
        return BuildOutput(library=library, resources=resources, warnings=warnings)

    def _split(self) -> Halves:
        try:
            return split(self.request.cuda)
        except Malformed as error:
            if hides_syntax(self.request.cuda):
                raise NeedsStock("the preprocessor decides where its brackets pair up") from error
            raise CompileFailed([Diagnostic(message=str(error), file=CUDA_FILE, line=error.line)]) from error

    def _compile_main(self) -> str:
        source = f'#include <torch/extension.h>\n#line 1 "{MAIN_FILE}"\n{self.request.cpp}\n'
        if self.request.functions is not None:
            bindings = "".join(f'm.def("{name}", {name});\n' for name in self.request.functions)
            source += f'#line 1 "{MODULE_FILE}"\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{\n{bindings}}}\n'
        command = [*self._host_command(self.job.main_prelude), *self.main_flags]
        return self._compile("main.cc", source, command, Half(self.request.cpp, self.request.cpp, frozenset(), False))

    def _compile_host_half(self, halves: Halves) -> str:
        text = halves.host.text
        source = f'#include "host_half.h"\n{_includes_for(text, BOTH_HALVES)}#line 1 "{CUDA_FILE}"\n{text}\n'
        macros = [flag for flag in self.toolchain.nvcc_flags if flag.startswith("-D")]
        command = [*self._host_command(self.job.cuda_prelude), *macros, *self.host_half_flags]
        return self._compile("host.cc", source, command, halves.host, plain=halves.plain)

    def _compile_device_half(self, halves: Halves) -> str:
        instances = "".join(f"template __global__ {signature};\n" for signature in _instances(halves))
        text, own = halves.device.text, flags.words(self.request.cuda_cflags)
        prelude = _includes_for(text + instances, BOTH_HALVES | DEVICE_HALF)
        prelude += "".join(f"#include <{header}>\n" for header, use in STD_ALGORITHMS.items() if re.search(use, text))
        prelude += "namespace torch { using namespace at; }\n" * bool(re.search("c10/|ATen/", prelude))
        source = f'{prelude}#line 1 "{CUDA_FILE}"\n{text}\n#line 1 "instances"\n{instances}'
        command = [self.toolchain.nvcc, *self.includes, *self.toolchain.common_flags, *self.toolchain.nvcc_flags]
        command += arch_flags(self.job)
        command += [] if any(flag.startswith("-std=") for flag in own) else [f"-std={self.toolchain.standard}"]
        command += ["--compiler-options", "-fPIC", REPORT_FLAG, *own, *[KEEP_FLAG] * bool(self.request.assembly)]
        # <cmath> brings much of the C++ library for its special functions, and parsing that is a third of nvcc's time.
        # Torch's headers count on what it brings.
        command += [] if re.search(r"\bstd\b|c10/|ATen/", source) else ["-D_GLIBCXX_BITS_SPECFUN_H"]
        if _version(self.toolchain.nvcc_version) >= (12, 8):
            command.append("-static-global-template-stub=false")
        built = self._compile("device.cu", source, command, halves.device, plain=halves.plain)
        _weaken_definitions(built)
        return built

    def _host_command(self, prelude: Path) -> list[str]:
        own_headers = [f"-I{self.job.headers}/native/shims", f"-I{self.job.headers}/native"]
        return [*self.toolchain.host_command, *self.includes, *own_headers, "-include", str(prelude), "-fmax-errors=5"]

    def _compile(self, name: str, source: str, command: list[str], half: Half, plain: bool = True) -> str:
        Path(name).write_text(source, encoding="utf-8")
        done = _run([*command, "-c", name, "-o", f"{name}.o"])
        self.outputs[name] = done.stdout
        if not done.returncode:
            return f"{name}.o"
        errors, final = parse_errors(done.stdout), []
        listing = listing_for(
            in_cuda_source=name != "main.cc", lacks_c10=name == "device.cu" and "c10/cuda/" in half.whole
        )
        header_names = HeaderNames.model_validate_json((self.job.headers / f"{listing}.names").read_bytes())
        # After an error that may be ours, the rest may only be its echoes.
        for error in errors:
            if not is_final(error, half, name.endswith(".cu"), header_names):
                break
            final.append(error)
        if missing_toolkit_part(errors):
            raise CompileFailed(errors[:1])
        if final and (plain or not final[0].message.startswith("expected")):
            raise CompileFailed(final)
        raise NeedsStock(errors[0].message if errors else "a compiler failed without an error")

    def _link(self, objects: list[str]) -> Path:
        # Torch's libraries are slow to link against. The runner makes their symbols global instead.
        library = Path(f"{MODULE_NAME}.so")
        command = [
            self.toolchain.compiler,
            *objects,
            "-shared",
            *self.link_flags,
            f"-L{self.toolchain.torch_libraries}",
        ]
        if self.request.with_cuda:
            command += [f"-L{self.toolchain.cuda_libraries}", f"-Wl,-rpath,{self.toolchain.cuda_libraries}", "-lcudart"]
        if not (done := _run([*command, "-o", str(library)])).returncode:
            return library
        errors = parse_errors(done.stdout)
        if errors and re.match("multiple definition|cannot find", errors[0].message):
            raise CompileFailed(errors)
        raise NeedsStock("the link failed")


def undefined_symbols(binary: str | Path) -> list[str]:
    listing = subprocess.run(["nm", "-uC", binary], capture_output=True, text=True, check=True).stdout
    return [line.split(maxsplit=1)[1] for line in listing.splitlines() if line.lstrip().startswith("U ")]


def _weaken_definitions(object_file: str) -> None:
    """A function for both host and device is defined in both halves. References stay strong, or they might be null."""
    listing = subprocess.run(["nm", "-gP", "--defined-only", object_file], capture_output=True, text=True, check=True)
    if names := [line.split()[0] for line in listing.stdout.splitlines()]:
        Path("defined").write_text("\n".join(names) + "\n")
        subprocess.run(["objcopy", "--weaken-symbols=defined", object_file], check=True)


def _instances(halves: Halves) -> list[str]:
    symbols = undefined_symbols("host.cc.o") if halves.template_kernels else []
    named = ((re.match(r"(?:void|.*?>::type) (?:\w+::)*(\w+)<", symbol), symbol) for symbol in symbols)
    return [symbol for name, symbol in named if name and name[1] in halves.template_kernels]


def _includes_for(text: str, headers: dict[str, str]) -> str:
    words = set(NAME.findall(mask_of(text)))
    used = [header for header, pattern in headers.items() if any(re.fullmatch(pattern, word) for word in words)]
    return "".join(f"#include <{header}>\n" for header in used)


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")


def _version(text: str | None) -> tuple[int, ...]:
    return tuple(int(part) for part in (text or "0").split("."))
