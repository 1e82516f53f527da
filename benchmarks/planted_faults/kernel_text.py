"""Finds a submission's C++ or CUDA, and reads just enough of it to say where a fault can go."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

NOT_CODE = re.compile(r'//.*|/\*(?s:.*?)\*/|^[ \t]*#.*|TORCH_CHECK\(.*|"(?:\\.|[^"\\])*"', re.MULTILINE)
CLOSERS = {"(": ")", "[": "]", "{": "}"}
INTEGER_TYPES = "int|int64_t|size_t|long|unsigned"
Span = tuple[int, int]


@dataclass(frozen=True)
class Extension:
    """A submission's call of `load_inline`."""

    variable: str
    source: str
    is_cuda: bool

    @classmethod
    def find(cls, code: str) -> Self | None:
        """None unless the file assigns the source and the extension to globals, as nearly all do."""
        assigned = {
            node.targets[0].id: node.value
            for node in ast.parse(code).body
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        }
        for variable, call in assigned.items():
            if isinstance(call, ast.Call) and ast.unparse(call.func) == "load_inline":
                given = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
                source = assigned.get(given.get("cuda_sources") or given.get("cpp_sources", ""))
                if isinstance(source, ast.Constant) and code.count(source.value) == 1:
                    return cls(variable, source.value, "cuda_sources" in given)
        return None


class KernelText:
    """Offsets are the source's own. Comments, strings and checks of arguments are blanked out."""

    def __init__(self, source: str, is_cuda: bool) -> None:
        self.text, self.is_cuda = NOT_CODE.sub(lambda found: " " * len(found[0]), source), is_cuda
        opening = r"__(?:global|device)__[^{;]*\{" if is_cuda else r"(?m)^\w[^{;]*\)\s*\{"
        # What goes wrong in a `while` loop may keep it from ending.
        self._kernels, self._while_loops = self._groups(opening), self._groups(r"\bwhile\s*\([^{;]*\{")
        self._loop_headers, self._subscripts = self._groups(r"\bfor\s*\("), self._groups(r"\[")
        self.floats, self.integers = self._declared("float|double|T"), self._declared(INTEGER_TYPES)

    def matches(self, pattern: str) -> Iterator[re.Match[str]]:
        """In the bodies of device functions, or on the CPU of any function."""
        for found in re.finditer(pattern, self.text):
            if _within(self._kernels, found.start()) and not _within(self._while_loops, found.start()):
                yield found

    def host_matches(self, pattern: str) -> Iterator[re.Match[str]]:
        for found in re.finditer(pattern, self.text):
            if not (self.is_cuda and _within(self._kernels, found.start())):
                yield found

    def in_loop_header(self, at: int) -> bool:
        return _within(self._loop_headers, at)

    def computes_an_address(self, at: int) -> bool:
        start = max(self.text.rfind(mark, 0, at) for mark in ";{}") + 1
        start = max([start, *(end + 1 for _, end in self._loop_headers if end < at)])
        before = self.text[start:at]
        declares = re.match(r"\s*(const\s+)?(size_t\s|\w+\s*\*\s*\w+\s*=)", before)
        return bool(_within(self._subscripts, at) or declares or re.search(r"size_t\(|blockIdx", before))

    def computes_a_value(self, at: int) -> bool:
        offset = re.match(r"[-+=\s]*(size_t\(|blockIdx|threadIdx)", self.text[at:])
        return not (self.in_loop_header(at) or self.computes_an_address(at) or offset)

    def closing(self, opening: int) -> int:
        depth, mark = 0, self.text[opening]
        for at in range(opening, len(self.text)):
            depth += (self.text[at] == mark) - (self.text[at] == CLOSERS[mark])
            if not depth:
                return at
        raise ValueError(f"the {mark} at {opening} is never closed")

    def end_of(self, start: int, also_at: str = "") -> int:
        """Of the expression that begins at `start`, or of its part before the first match of `also_at`."""
        stop, at = re.compile(r"[,;)\]}]" + f"|{also_at}" * bool(also_at)), start
        while not stop.match(self.text, at):
            at = (self.closing(at) if self.text[at] in CLOSERS else at) + 1
        return start + len(self.text[start:at].rstrip())

    def _groups(self, opening: str) -> list[Span]:
        return [(found.end() - 1, self.closing(found.end() - 1)) for found in re.finditer(opening, self.text)]

    def _declared(self, types: str) -> set[str]:
        """Variables, arrays and parameters, whatever their scope. Not pointers."""
        names = set()
        for found in re.finditer(rf"\b(?:{types})\s+(?!long\b|char\b)", self.text):
            at = found.end()
            while declarator := re.match(r"\s*(\w+)\s*[=,;)\[]", self.text[at:]):
                names.add(declarator[1])
                at = self.end_of(at) + 1
                if self.text[at - 1] != ",":
                    break
        return names


def _within(spans: list[Span], at: int) -> bool:
    return any(start < at < end for start, end in spans)
