"""Words a failed build, with line numbers that point into the submission's own file. Pure."""

from agent_env.sandbox.builder.diagnostics import MODULE_FILE
from agent_env.sandbox.contract.builds import CUDA_FILE, LOAD_INLINE, MAIN_FILE, BuildRequest, Diagnostic
from agent_env.sandbox.contract.modules import SCRIPT_MODULE, SUBMISSION_MODULE

SHOWN_ERRORS, SHOWN_LINE_CHARS = 4, 160
PYTHON_FILES = (f"{SUBMISSION_MODULE}.py", f"{SCRIPT_MODULE}.py")
NEIGHBOURS = 40
MAX_CANDIDATES = 200


def describe_errors(errors: tuple[Diagnostic, ...], request: BuildRequest, code: str) -> str:
    return "\n".join(describe_diagnostic(error, request, code) for error in errors[:SHOWN_ERRORS])


def describe_diagnostic(error: Diagnostic, request: BuildRequest, text: str) -> str:
    message, code = error.message[:600], text.split("\n")
    if error.file in PYTHON_FILES and 0 < error.line <= len(code):
        return f"line {error.line}: {message}\n    {code[error.line - 1].strip()[:SHOWN_LINE_CHARS]}"
    if error.file == MODULE_FILE:
        return f"functions=[...]: {message}\n    Each name in `functions` must be declared once in cpp_sources."
    sources = {MAIN_FILE: request.cpp, CUDA_FILE: request.cuda} if request.backend == LOAD_INLINE else request.files
    source = sources.get(error.file, "").split("\n")
    if not error.file or not 0 < error.line <= len(source):
        return message
    own = own_line(source, error.line - 1, code)
    name = {MAIN_FILE: "cpp_sources", CUDA_FILE: "cuda_sources"}.get(error.file, error.file)
    where = f"line {error.line} of {name}" if own is None else f"line {own + 1}"
    return f"{where}: {message}\n    {source[error.line - 1].strip()[:SHOWN_LINE_CHARS]}"


def own_line(source: list[str], index: int, code: list[str]) -> int | None:
    """Where line `index` of a C++ source stands in the Python file that holds it as a string.

    Escapes and f-string fields change some lines and others recur, so the lines around it vote.
    """
    nearby = range(max(0, index - NEIGHBOURS), min(len(source), index + NEIGHBOURS))
    votes: dict[int, float] = {}
    for at in nearby:
        if text := source[at].strip():
            places = [number for number, line in enumerate(code) if text in line][:MAX_CANDIDATES]
            for place in places:
                # A continued line shifts all that follow, so the nearest neighbours count most.
                weight = 1 / len(places) / (1 + abs(at - index)) ** 2
                votes[place + index - at] = votes.get(place + index - at, 0.0) + weight
    return max((line for line in votes if 0 <= line < len(code)), key=votes.__getitem__, default=None)
