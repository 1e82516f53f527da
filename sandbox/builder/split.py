"""Cuts a CUDA source into a device half for nvcc, with no torch header, and a host half for g++.

Text that a half doesn't get is blanked, so every line keeps its number in both.
"""

import re
from dataclasses import dataclass
from typing import Literal

from agent_env.sandbox.builder.cpp_text import (
    DIRECTIVE,
    NAME,
    Item,
    blank,
    mask_of,
    skeleton,
    top_level_items,
    without_directives,
)
from agent_env.sandbox.builder.flags import NeedsStock

Role = Literal["both", "host", "device", "kernel", "device_variable", "on_demand"]

LIGHT_TORCH_TYPES = r"Half|BFloat16|\w*TensorAccessor\w*|\w+PtrTraits|acc_type|opmath_type"
USES_TORCH = re.compile(
    rf"\b(?:torch|at|c10|py|pybind11)\s*::(?!\s*(?:{LIGHT_TORCH_TYPES})\b)|\bnamespace\s+(?:torch|at|c10)\b"
)
DEVICE_LIBRARIES = {
    "cub",
    "thrust",
    "nvcuda",
    "wmma",
    "cooperative_groups",
    "curandState",
    "curandState_t",
    "cute",
    "cutlass",
}
DEVICE_SPACES = {"__device__", "__constant__", "__managed__", "__shared__"}
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)')
TORCH_HEADER = re.compile(r"(torch|ATen|c10|pybind11|THC)/.*\.h|Python\.h")
# The lists of left-out names cover these. What any other header declares is not known.
LISTED_HEADER = re.compile(
    r"torch/(extension|types|torch)\.h|ATen/ATen\.h|c10/cuda/CUDA(Guard|Stream|Exception)\.h"
    r"|pybind11/\w+\.h|device_launch_parameters\.h"
)
DEVICE_HEADER = re.compile(
    r".*\.cuh|(thrust|cuda|cooperative_groups|crt|cute|cutlass)/.*"
    r"|(mma|cooperative_groups|curand_kernel|device_\w+|sm_\w+|math_functions|cuda_(pipeline|awbarrier)\w*)\.h"
)
# Slow for nvcc to parse, often included, and seldom used by a kernel.
HOST_LIBRARY_HEADER = re.compile(r"vector|string|iostream|sstream|stdexcept|tuple|(unordered_)?map|random|memory")
TYPE_OR_ALIAS = re.compile(r"(struct|class|union|enum|typedef|using|namespace|static_assert)\b")
DECLARED_NAME = re.compile(r"\b(?:struct|class|union|enum)\s+(?!class\b)(\w+)|(\w+)\s*(?=[(\[=;,{])")
LAUNCH = re.compile(r"<<\s*<(.*?)>>\s*>(?=[\s\\]*\()", re.DOTALL)
CALLEE = re.compile(r"(?:::\s*)?(?:\w+\s*(?:::|##)\s*)*\w+[\s\\]*$")
UNNAMED = "inline namespace agent_env_unnamed {"


@dataclass(frozen=True)
class Half:
    text: str
    whole: str
    """The source that it was cut from."""
    left_out: frozenset[str]
    """Names that the source declares and this half lacks."""
    lacks_unlisted_header: bool


@dataclass(frozen=True)
class Halves:
    host: Half
    device: Half
    template_kernels: frozenset[str]
    plain: bool
    """Without conditional compilation or macros that hide syntax, the cut can't be the cause of a syntax error."""


@dataclass
class _Piece:
    item: Item
    text: str
    code: str
    head: str
    names: set[str]
    words: set[str]
    role: Role = "both"


def hides_syntax(source: str) -> bool:
    for directive in DIRECTIVE.findall(mask_of(source)):
        unbalanced = any(directive.count(opener) != directive.count(closer) for opener, closer in ("{}", "()"))
        if unbalanced or re.match(r"\s*#\s*(el|if\s+0)", directive):
            return True
    return False


def split(source: str) -> Halves:
    """Raises `NeedsStock`, or `Malformed` where brackets or quotes don't pair up."""
    mask = mask_of(source)
    if macro := re.search(r"\b(__CUDACC\w*|__NVCC__)", mask):
        raise NeedsStock(f"the source tests {macro[0]}")
    pieces = _classify(source, mask)
    kernels = {name for piece in pieces if piece.role == "kernel" for name in piece.names}
    wanted = _wanted_by_host(pieces, kernels)
    device_uses_std = any("std" in piece.words for piece in pieces if piece.role != "host" and piece.code.strip())
    host: list[str] = []
    device: list[str] = []
    done = 0
    left_out: dict[str, set[str]] = {"host": set(), "device": set()}
    unlisted: set[str] = set()
    for number, piece in enumerate(pieces):
        gap, done = source[done : piece.item.start], piece.item.end
        include = INCLUDE.match(piece.text)
        for_host, for_device = _texts(piece, number, wanted)
        if include and HOST_LIBRARY_HEADER.fullmatch(include[1]) and not device_uses_std:
            for_device, include = None, None
        for side, text, parts in (("host", for_host, host), ("device", for_device, device)):
            parts += [gap, _only_directives(piece.text) if text is None else text]
            if text is None:
                left_out[side] |= piece.names
                if include and not LISTED_HEADER.fullmatch(include[1]):
                    unlisted.add(side)
    templates = {name for p in pieces if p.role == "kernel" and p.code.startswith("template") for name in p.names}
    return Halves(
        host=Half("".join(host), source, frozenset(left_out["host"]), "host" in unlisted),
        device=Half("".join(device), source, frozenset(left_out["device"]), "device" in unlisted),
        template_kernels=frozenset(templates),
        plain=not hides_syntax(source),
    )


def _classify(source: str, mask: str) -> list[_Piece]:
    macros = _macros(mask)
    code = without_directives(mask)
    pieces = []
    host_only: set[str] = set()
    device_only = set(DEVICE_LIBRARIES)
    for item in top_level_items(mask):
        own = code[item.start : item.end]
        head = skeleton(code[item.start : item.body_start])
        if (first := NAME.match(own)) and re.search(r"[;{}]|__global__", macros.get(first[0], "")):
            raise NeedsStock(f"the macro {first[0]} declares things")
        declared = DECLARED_NAME.findall(re.sub(r"=[^,;]*", "=", head.partition("(")[0] + "("))
        names = {tag or name for tag, name in declared} if item.kind != "scope" else set()
        piece = _Piece(item, source[item.start : item.end], own, head, names, _words(own, macros))
        piece.role = _role(piece, _words(head, macros), host_only, device_only)
        if piece.role == "kernel" and own.startswith("template") and names & macros.keys():
            raise NeedsStock("a macro hides the name of a template kernel")
        if piece.role in ("host", "device") and item.kind == "declaration" and TYPE_OR_ALIAS.match(head):
            (host_only if piece.role == "host" else device_only).update(names)
        pieces.append(piece)
    return pieces


def _role(piece: _Piece, qualifiers: set[str], host_only: set[str], device_only: set[str]) -> Role:
    if piece.item.kind == "directive":
        header = found[1] if (found := INCLUDE.match(piece.text)) else ""
        return "host" if TORCH_HEADER.fullmatch(header) else "device" if DEVICE_HEADER.fullmatch(header) else "both"
    if piece.item.kind == "scope":
        return "both"
    is_function = piece.item.kind == "function" or "(" in piece.head.partition("=")[0]
    if "__global__" in qualifiers:
        return "device" if re.match(r"template\s+\w", piece.code) else "kernel"
    if qualifiers & DEVICE_SPACES:
        if "__host__" in qualifiers or "constexpr" in qualifiers:
            return "on_demand"
        return "device" if is_function or "__shared__" in qualifiers else "device_variable"
    is_constant = "constexpr" in qualifiers or ("const" in qualifiers and not is_function)
    if not (is_constant or (piece.item.kind == "declaration" and TYPE_OR_ALIAS.match(piece.head))):
        if needs_nvcc := piece.words & (device_only | {"__device__"}):
            raise NeedsStock(f"host code uses {min(needs_nvcc)}")
        return "host"
    if "__device__" in piece.words:
        return "on_demand"
    if USES_TORCH.search(piece.code) or piece.words & host_only:
        return "host"
    return "device" if piece.words & device_only else "both"


def _macros(mask: str) -> dict[str, str]:
    macros: dict[str, str] = {}
    for directive in DIRECTIVE.findall(mask):
        if definition := re.match(r"\s*#\s*define\s+(\w+)(.*)", directive, re.DOTALL):
            macros[definition[1]] = macros.get(definition[1], "") + definition[2]
    return macros


def _words(code: str, macros: dict[str, str]) -> set[str]:
    """Its names, and those in the macros that it uses."""
    found: set[str] = set()
    fresh = set(NAME.findall(code))
    while fresh:
        found |= fresh
        fresh = {word for name in fresh & macros.keys() for word in NAME.findall(macros[name])} - found
    return found


def _wanted_by_host(pieces: list[_Piece], kernels: set[str]) -> set[str]:
    wanted: set[str] = set()
    for piece in reversed(pieces):
        if piece.role == "kernel":
            wanted |= set(NAME.findall(piece.code[: piece.item.body_start - piece.item.start]))
        elif _goes_to_host(piece, wanted):
            wanted |= piece.words
        body = piece.code[piece.item.body_start - piece.item.start :]
        # g++ would accept this as an ordinary call.
        if piece.role == "host" and (called := kernels.intersection(re.findall(r"(?<![.>])\b(\w+)\s*\(", body))):
            raise NeedsStock(f"{min(called)} is called without <<<...>>>")
    return wanted


def _goes_to_host(piece: _Piece, wanted: set[str]) -> bool:
    if piece.role == "on_demand":
        # An operator is used without being named.
        return bool(piece.names & wanted or re.search(r"\boperator\b", piece.head))
    return piece.role in ("host", "both")


def _texts(piece: _Piece, number: int, wanted: set[str]) -> tuple[str | None, str | None]:
    """For the host and for the device, or None where that half goes without."""
    text = piece.text
    if piece.role == "kernel":
        head_length = piece.item.body_start - piece.item.start
        # The host half calls the launch stub that nvcc emits, so that must be visible outside its object file.
        head = _blank_words(text[:head_length], "static|inline|__inline__|__forceinline__")
        body = text[head_length:]
        return head + (f";{_only_directives(body)[1:]}" if body else ""), head + body
    if piece.role == "device_variable" and len(piece.names) == 1 and piece.names <= wanted:
        return _share_variable(piece, f"agent_env_symbol_{number}")
    if piece.item.kind == "scope" and re.fullmatch(r"namespace\s*\{", piece.code):
        return UNNAMED + blank(text), UNNAMED + blank(text)
    for_host = _goes_to_host(piece, wanted)
    return _rewrite_launches(text) if for_host else None, text if piece.role != "host" else None


def _share_variable(piece: _Piece, symbol: str) -> tuple[str, str]:
    """The runtime knows a device variable by the address of its shadow, which is private to nvcc's object file."""
    (name,) = piece.names
    declaration = _blank_words(re.split(r"[=;{]", piece.code)[0], "|".join(["static", "extern", *DEVICE_SPACES]))
    reference = re.sub(rf"\b{name}\b", f"(&{name})", " ".join(declaration.split()))
    for_host = f'extern {reference} asm("{symbol}");{blank(piece.text)}'
    return for_host, f'{piece.text} extern "C" {{ void* {symbol} = (void*)&{name}; }}'


def _blank_words(text: str, alternatives: str) -> str:
    return re.sub(rf"\b({alternatives})\b", lambda found: blank(found[0]), text)


def _only_directives(text: str) -> str:
    """Blank it, apart from the macros and conditions inside, which later text may rely on."""
    kept = blank(text)
    for found in DIRECTIVE.finditer(mask_of(text)):
        if re.match(r"\s*#\s*(define|undef|if|el|endif)", found[0]):
            kept = kept[: found.start()] + text[found.start() : found.end()] + kept[found.end() :]
    return kept


def _rewrite_launches(text: str) -> str:
    """`k<<<c>>>(a)` becomes what nvcc makes of it: `__cudaPushCallConfiguration(c) ? (void)0 : k(a)`."""
    mask = mask_of(text)
    for launch in reversed(list(LAUNCH.finditer(mask))):
        start = _callee_start(mask, launch.start())
        configuration, callee = text[launch.start(1) : launch.end(1)], text[start : launch.start()]
        text = f"{text[:start]}__cudaPushCallConfiguration({configuration}) ? (void)0 : {callee}{text[launch.end() :]}"
    if re.search(r"<<\s*<", mask_of(text)):
        raise NeedsStock("a launch has an unusual form")
    return text


def _callee_start(mask: str, end: int) -> int:
    at = len(mask[:end].rstrip(" \t\n\\"))
    depth = 0
    while at and (depth or mask[at - 1] == ">"):
        at -= 1
        depth += {">": 1, "<": -1}.get(mask[at], 0)
    if not (callee := CALLEE.search(mask, max(0, at - 300), at)):
        raise NeedsStock("a launch has an unusual form")
    return callee.start()
