"""Reads compilers' errors, and decides whether the fast path could have caused one."""

import re

from agent_env.sandbox.builder.cpp_text import NAME
from agent_env.sandbox.builder.header_names import HeaderNames
from agent_env.sandbox.builder.split import Half
from agent_env.sandbox.contract.builds import CUDA_FILE, MAIN_FILE, Diagnostic

MODULE_FILE = "functions"
OWN_FILES = (MAIN_FILE, CUDA_FILE, MODULE_FILE)
MAX_ERRORS, MAX_MESSAGE_CHARS = 5, 400
PLACE = re.compile(r"(?:In file included from |\s+from )?(?P<file>[^\s:()]+)(?::|\()(?P<line>\d+)[:),]")
ERROR = re.compile(r"(?:fatal |catastrophic )?error(?: #[\w-]+)?\s*: (.*)|fatal\s+: (.*)")
WARNING = re.compile(r"warning(?: #[\w-]+)?\s*: (.*)")
LINK_ERROR = re.compile(r"multiple definition of [^;]*|cannot find -l[\w+.-]+|undefined reference to .*")
# The tools that ran a compiler say so when it fails, which tells nothing new.
WRAPPER_ERROR = re.compile(r"ld returned \d+ exit status|subcommand failed|aborted due to errors|^RuntimeError")
UNKNOWN_NAME = re.compile(
    r"""identifier\ "(?P<a>\w+)"\ is\ undefined | '(?P<b>[\w:]+)'\ (was\ not\ declared|has\ not\ been\ declared
        |does\ not\ name\ a\ type|is\ not\ a\ (namespace|template|type))
      | no\ arguments\ to\ '(?P<c>\w+)'
      | '(?P<d>\w+)'\ (is\ not\ a\ member\ of|in\ namespace)\ '(?P<scope>[\w:]+)'
      | namespace\ "(?P<namespace>[\w:]+)"\ has\ no\ member\ (class\ )?"(?P<e>\w+)"
    """,
    re.VERBOSE,
)
# The binding's stand-ins, types that convert only under nvcc, and what a left-out header may complete or overload.
FAST_PATH_ERROR = re.compile(
    r"agent_env|\bpy::|pybind11|PYBIND11|__half|__nv_bfloat|incomplete type|explicitly instantiated|must be a class or"
    r"|is not a template|internal compiler|__cudaPushCallConfiguration|\bcuda[A-Z]\w+\(|<brace-enclosed.*(narrow|dim3)"
    r"|expected (template-name|class-name|constructor)|declared void"
)
TORCH_NAMESPACES = {"torch", "at", "c10"}
TOOLKIT_LIBRARIES = r"cublas(Lt|Xt)?|cudnn|cusparse(Lt)?|cusolver(Dn|Sp)?|curand|cufft(Xt)?|nvrtc|nvjpeg|npp|nvml|cuda"
MISSING_TOOLKIT_PART = re.compile(
    rf"^(({TOOLKIT_LIBRARIES})(_v2|_api|_kernel)?\.h): No such file|cannot find (-l({TOOLKIT_LIBRARIES}))$"
)


def parse_errors(output: str) -> list[Diagnostic]:
    """An error inside a header or macro is put at the line of the submission that led there."""
    lines = output.splitlines()
    errors: list[Diagnostic] = []
    for number, line in enumerate(lines):
        found = LINK_ERROR.search(line) or ERROR.search(line)
        if not found or WRAPPER_ERROR.search(line) or line.startswith((" ", "[")):
            continue
        message = found[found.lastindex or 0]
        place = _own_place([line]) or _own_place(_context(lines, number))
        error = Diagnostic(
            message=re.sub(r"(?<![\w>])/[\w.+/-]*/", "", message)[:MAX_MESSAGE_CHARS],
            file=place["file"] if place else "",
            line=int(place["line"]) if place else 0,
        )
        if error not in errors:
            errors.append(error)
        if len(errors) == MAX_ERRORS:
            break
    return errors


def parse_warnings(output: str) -> tuple[Diagnostic, ...]:
    """Only those at a line of the submission, since it can do nothing about a header's."""
    found = [(_own_place([line]), WARNING.search(line)) for line in output.splitlines()]
    warnings = [
        Diagnostic(message=warning[1][:MAX_MESSAGE_CHARS], file=place["file"], line=int(place["line"]))
        for place, warning in found
        if place and warning
    ]
    return tuple(dict.fromkeys(warnings))[:MAX_ERRORS]


def _own_place(lines: list[str]) -> re.Match[str] | None:
    return next((place for line in lines if (place := PLACE.match(line)) and place["file"] in OWN_FILES), None)


def _context(lines: list[str], number: int) -> list[str]:
    after = lines[number + 1 : number + 60]
    after = after[: next((at for at, line in enumerate(after) if ERROR.search(line)), None)]
    before = lines[max(0, number - 30) : number][::-1]
    return [line for line in after if "in expansion of" in line] + [line for line in before if " from " in line]


def is_final(error: Diagnostic, half: Half, for_device: bool, headers: HeaderNames) -> bool:
    """Whether stock load_inline is sure to fail as well."""
    if not error.file:
        return False
    if "No such file or directory" in error.message:
        return True
    lines = half.text.splitlines()
    line = lines[error.line - 1] if error.file != MODULE_FILE and 0 < error.line <= len(lines) else ""
    if unknown := UNKNOWN_NAME.search(error.message):
        *scopes, name = next(filter(None, unknown.group("a", "b", "c", "d", "e"))).split("::")
        scope = (unknown["scope"] or unknown["namespace"] or "::".join(scopes)).split("::")[-1]
        return not (half.lacks_unlisted_header or name in half.left_out or _declares(headers, scope, name, half.whole))
    words = set(NAME.findall(line))
    if FAST_PATH_ERROR.search(error.message) or words & half.left_out or (for_device and words & TORCH_NAMESPACES):
        return False
    # An unknown type or template often shows as a syntax error.
    return not (error.message.startswith("expected") and half.lacks_unlisted_header)


def _declares(headers: HeaderNames, scope: str, name: str, source: str) -> bool:
    if not scope and name in headers.unqualified:
        return True
    scopes = (
        {scope} if scope else {found.split("::")[-1] for found in re.findall(r"using\s+namespace\s+([\w:]+)", source)}
    )
    if scopes & TORCH_NAMESPACES:  # each of these sees the names of the next
        scopes |= TORCH_NAMESPACES
    return any(f"{each}::{name}" in headers.qualified for each in scopes)


def missing_toolkit_part(errors: list[Diagnostic]) -> str | None:
    found = MISSING_TOOLKIT_PART.search(errors[0].message) if errors else None
    return found and (found[1] or found[0].split()[-1])
