"""Reads a submission's compiler flags."""

import re
import shlex
from collections.abc import Sequence

from agent_env.sandbox.contract.builds import BuildRequest


class NeedsStock(Exception):
    """The fast path can't promise what stock load_inline would do. The message says why."""


PLAIN_TEXT = re.compile(r"[\w\s=+.,:/-]*")
HOST_FLAG = re.compile(
    r"-O\w*|-std=[\w+]+|-[DUI].+|-f(?!plugin|syntax|preproc)[\w=-]+|-m[\w=.-]+|-W(?!error)[\w=-]+|-g\w*|-w|-pthread"
)
# These reach the host code of a CUDA source too.
SHARED_FLAG = re.compile(r"-O\d|--?std=[\w+]+|-[DUI].+")
DEVICE_FLAG = re.compile(
    r"--?(use_fast_math|use-fast-math|expt-relaxed-constexpr|(expt-)?extended-lambda|lineinfo|generate-line-info"
    r"|restrict|extra-device-vectorization|w|g|G|Wno-deprecated-\S+|allow-unsupported-compiler)"
)
DEVICE_OPTION = re.compile(
    r"--?(arch|gpu-architecture|code|gpu-code|gencode|generate-code|Xptxas|ptxas-options|maxrregcount|ftz|fmad"
    r"|prec-div|prec-sqrt|threads|t|diag-suppress|Xcudafe|Xfatbin)"
)
PASS_TO_HOST = ("-Xcompiler", "--compiler-options")
# GCC passes over a precompiled header that was made with other values of these.
INSTRUCTION_SETS = ("-mavx", "-mavx2", "-mfma")
HEADER_FLAGS = ("-fopenmp", "-ffast-math", "-march=native", *INSTRUCTION_SETS, "-pthread")
# A source can tell whether it has such a flag only by these words.
DEPENDS_ON_THREADS = re.compile(r"\bomp|_OPENMP|_REENTRANT|parallel|##")
DEPENDS_ON_THE_PROCESSOR = re.compile(
    r"intrin|_mm\d*_|ia32|\b(__)?asm|cpu/vec|Vectorized|__(AVX|FMA|SSE|BMI|F16C|FAST_MATH|FINITE)|##"
)
STANDARDS = ("-std=c++17", "-std=c++20")
STARTING_VARIANTS: tuple[tuple[str, ...], ...] = ((), ("-O3",))


def words(flags: Sequence[str]) -> list[str]:
    """Stock joins the flags and hands them to a shell, so an empty one is nothing and one with a space is two."""
    text = " ".join(flags)
    if not PLAIN_TEXT.fullmatch(text):
        raise NeedsStock("a flag needs the shell")
    return shlex.split(text)


def host_flags(flags: Sequence[str]) -> list[str]:
    for word in (found := words(flags)):
        if not HOST_FLAG.fullmatch(word):
            raise NeedsStock(f"the flag {word}")
    return found


def host_half_flags(cuda_flags: Sequence[str]) -> list[str]:
    """What nvcc would pass on to the host compiler."""
    passed: list[str] = []
    rest = iter(words(cuda_flags))
    for word in rest:
        option, equals, value = word.partition("=")
        if option in PASS_TO_HOST:
            passed += host_flags((value if equals else next(rest, "")).split(","))
        elif DEVICE_OPTION.fullmatch(option):
            if not equals:
                next(rest, "")
        elif SHARED_FLAG.fullmatch(word):
            passed.append("-" + word.lstrip("-"))
        elif not DEVICE_FLAG.fullmatch(word):
            raise NeedsStock(f"the flag {word}")
    return passed


def flags_of_host_code(request: BuildRequest) -> tuple[list[str], list[str]]:
    """For the C++ source, and for the host's half of the CUDA source."""
    given = host_flags(request.cflags), host_half_flags(request.cuda_cflags) if request.cuda else []
    # A header of the submission's own could depend on anything.
    if request.include_paths or any(flag.startswith(("-I", "-D")) for flag in (*given[0], *given[1])):
        return given
    return _needed(given[0], request.cpp, bool(request.cuda)), _needed(given[1], request.cuda, True)


def _needed(flags: list[str], source: str, only_launches: bool) -> list[str]:
    """Without those that would cost a new precompiled header, and make no difference to this source."""
    idle = set[str]()
    if not DEPENDS_ON_THREADS.search(source):
        idle |= {"-fopenmp", "-pthread"}
    if only_launches and not DEPENDS_ON_THE_PROCESSOR.search(source):
        idle |= {"-ffast-math", "-march=native", *INSTRUCTION_SETS}
    if {flag for flag in flags if flag.startswith(("-march", "-mno"))} == {"-march=native"}:
        idle |= {*INSTRUCTION_SETS}
    return [flag for flag in flags if flag not in idle]


def header_variant(flags: Sequence[str], standard: str) -> tuple[str, ...]:
    """The flags of the precompiled header that suits these. All come from fixed lists, so they are safe to run."""
    level = next((flag for flag in reversed(flags) if flag.startswith("-O")), "-O0")
    chosen = next((flag for flag in reversed(flags) if flag.startswith("-std=")), None)
    variant = [flag for flag in HEADER_FLAGS if flag in flags]
    variant += [chosen] if chosen in STANDARDS and chosen != f"-std={standard}" else []
    return (*{"-O0": [], "-Ofast": ["-Ofast"]}.get(level, ["-O3"]), *variant)
