"""The mutation operators. Each yields every place where it can plant its kind of fault.

None knows how a result is judged. None changes a loop's step, so that few mutants run for ever.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks.planted_faults.kernel_text import KernelText

TILE, CONSTANT_FACTOR = 8, 1.03
ASCENDING_LOOP = r"\bfor\s*\(\w+ (?P<name>\w+)\s*=\s*(?P<first>[^;,]+)[^;]*;\s*(?P=name)\s*(?P<test><=?)\s*"
EARLY_RETURN = r"\bif \(\w+ (?P<test>>=) (?P<bound>\w+)\) return;"
# Not the sign of a number or of its exponent, nor part of ++, += or ->.
PLUS_OR_MINUS = r"(?<=[\w)\]])(?<!\de)(?<!return)\s*(?P<sign>[-+])(?![-+=>])\s*"
END_OF_TERM = r"(?<!\de)[-+](?!>)|\s[<>?:|&^=!]"
ROUNDINGS = {
    "__float2int_rn": "__float2int_rz",
    "__float2half": "__float2half_rz",
    "__float2bfloat16": "__float2bfloat16_rz",
    "rintf": "truncf",
    "floorf": "truncf",
    "nearbyint": "trunc",
}
# By whether the source is CUDA: how a value is rounded, and the header for that.
NARROW_TYPES = {
    True: (
        ("__half2float(__float2half({}))", "cuda_fp16.h"),
        ("__bfloat162float(__float2bfloat16({}))", "cuda_bf16.h"),
    ),
    False: (("float(c10::Half({}))", ""), ("float(c10::BFloat16({}))", "")),
}


@dataclass(frozen=True)
class Edit:
    start: int
    end: int
    text: str
    header: str = ""
    """One that the new text needs."""


Operator = Callable[[KernelText], Iterator[Edit]]
OPERATORS: dict[str, Operator] = {}


def operator(function: Operator) -> Operator:
    OPERATORS[function.__name__] = function
    return function


@operator
def bound_off_by_one(kernel: KernelText) -> Iterator[Edit]:
    for found in kernel.matches(ASCENDING_LOOP):
        yield Edit(*found.span("test"), "<" if found["test"] == "<=" else "<=")
        if found["test"] == "<":
            end = kernel.end_of(found.end(), "&&")
            yield Edit(end, end, " - 1")
    for found in kernel.matches(r"\b(?P<left>\w+) (?P<test>>=|<) (?=\w)"):
        if found["left"] in kernel.integers and not kernel.in_loop_header(found.start()):
            yield Edit(*found.span("test"), ">" if found["test"] == ">=" else "<=")


@operator
def loop_starts_late(kernel: KernelText) -> Iterator[Edit]:
    for found in kernel.matches(ASCENDING_LOOP):
        # A loop that doubles its counter is a scan, and has an operator of its own.
        if found["name"] != "step" or found["first"] == "0":
            yield Edit(*found.span("first"), "1" if found["first"] == "0" else f"{found['first']} + 1")


@operator
def dropped_tail(kernel: KernelText) -> Iterator[Edit]:
    """The last tile is left out, whole or not: most tasks' sizes are round, and would leave no remainder to drop."""
    bounds = [(found.end(), kernel.end_of(found.end(), "&&")) for found in kernel.matches(ASCENDING_LOOP)]
    for start, end in bounds + [found.span("bound") for found in kernel.matches(EARLY_RETURN)]:
        if re.search("[a-z]", bound := kernel.text[start:end]):
            yield Edit(start, end, f"({bound} - 1) / {TILE} * {TILE}")


@operator
def grid_rounded_down(kernel: KernelText) -> Iterator[Edit]:
    for found in kernel.host_matches(r"(?P<extra> \+ (?:\d+|[\w *]+ - 1))\) / "):
        if kernel.is_cuda:
            yield Edit(*found.span("extra"), "")


@operator
def missing_barrier(kernel: KernelText) -> Iterator[Edit]:
    for found in kernel.matches(r"__sync(?:threads|warp)\(\)"):
        yield Edit(*found.span(), "")


@operator
def atomic_made_plain(kernel: KernelText) -> Iterator[Edit]:
    for found in kernel.matches(r"\batomicAdd\("):
        comma, end = kernel.end_of(found.end()), kernel.closing(found.end() - 1)
        yield Edit(found.start(), end + 1, f"*({kernel.text[found.end() : comma]}) +={kernel.text[comma + 1 : end]}")


@operator
def short_reduction(kernel: KernelText) -> Iterator[Edit]:
    for found in kernel.matches(r"\bfor \(int (\w+) = (?P<first>[^;]+); \1; \1 >>= 1\)"):
        yield Edit(*found.span("first"), f"{found['first']} / 2")
    for found in kernel.matches(r"\bfor \(int (\w+) = 1; \1 < (?P<bound>\w+); \1 (?:<<= 1|\*= 2)\)"):
        yield Edit(*found.span("bound"), f"{found['bound']} / 2")


@operator
def wrong_stride(kernel: KernelText) -> Iterator[Edit]:
    """One too short, which mostly stays in bounds. A crash would say nothing of the comparison."""
    for found in kernel.matches(r"(?<=[\w)\]])\s*\*\s*(?P<stride>\w+)\b(?![.(\[]|\s*=)"):
        if found["stride"] in kernel.integers and kernel.computes_an_address(found.end()):
            yield Edit(*found.span("stride"), f"({found['stride']} - 1)")


@operator
def wrong_index(kernel: KernelText) -> Iterator[Edit]:
    """The neighbouring element or component."""
    for found in kernel.matches(r"(?<=[\w)])\[(?=[^\]]*[a-z])"):
        end = kernel.closing(found.start())
        yield Edit(found.end(), end, f"({kernel.text[found.end() : end]}) ^ 1")
    for found in kernel.matches(r"(?<!Idx)(?<!Dim)\.(?P<component>[xyzw])\b"):
        yield Edit(*found.span("component"), dict(zip("xyzw", "yxwz", strict=True))[found["component"]])


@operator
def lower_precision(kernel: KernelText) -> Iterator[Edit]:
    """A value passes through float16 or bfloat16."""
    for found in kernel.matches(r"(?<!\.)\b(?P<target>\w+)(?:\[[^\]]*\])?\s*[-+*]?=(?!=)\s*(?![\s{])"):
        end = kernel.end_of(found.end())
        value = kernel.text[found.end() : end]
        computed = re.search(r"\b[a-z_]", value) and not re.fullmatch(r"__(half|bfloat16)2float\([^()]*\)", value)
        if found["target"] in kernel.floats - kernel.integers and computed:
            for rounded, header in NARROW_TYPES[kernel.is_cuda]:
                yield Edit(found.end(), end, rounded.format(value), header)


@operator
def wrong_rounding(kernel: KernelText) -> Iterator[Edit]:
    for found in kernel.matches(rf"\b(?:{'|'.join(ROUNDINGS)})(?=\()"):
        yield Edit(*found.span(), ROUNDINGS[found[0]])


@operator
def skipped_term(kernel: KernelText) -> Iterator[Edit]:
    for found in kernel.matches(PLUS_OR_MINUS):
        if kernel.computes_a_value(found.start("sign")):
            yield Edit(found.start(), kernel.end_of(found.end(), END_OF_TERM), "")


@operator
def skipped_update(kernel: KernelText) -> Iterator[Edit]:
    for found in kernel.matches(r"\b\w+(?:\[[^\]]*\])?\s*(?P<operator>[-+*/|]=)"):
        end = kernel.end_of(found.end())
        if kernel.computes_a_value(found.start("operator")) and kernel.text[end] == ";":
            yield Edit(found.start(), end, "")


@operator
def wrong_sign(kernel: KernelText) -> Iterator[Edit]:
    for found in (*kernel.matches(PLUS_OR_MINUS), *kernel.matches(r"(?P<sign>[-+])=")):
        if kernel.computes_a_value(found.start("sign")):
            yield Edit(*found.span("sign"), "+" if found["sign"] == "-" else "-")


@operator
def overwrites_sum(kernel: KernelText) -> Iterator[Edit]:
    for found in kernel.matches(r"(?P<operator>[-+|]=)"):
        if kernel.computes_a_value(found.start("operator")):
            yield Edit(*found.span("operator"), "=")


@operator
def min_max_swapped(kernel: KernelText) -> Iterator[Edit]:
    for found in kernel.matches(r"\bf?(?P<which>min|max)(?:f|_element)?\("):
        yield Edit(*found.span("which"), "max" if found["which"] == "min" else "min")


@operator
def constant_off(kernel: KernelText) -> Iterator[Edit]:
    for found in kernel.matches(r"(?<![\w.])(?:\d+\.\d*(?:e-?\d+)?|\d+e-?\d+)"):
        if value := float(found[0]):
            yield Edit(*found.span(), repr(float(f"{value * CONSTANT_FACTOR:.6g}")))


@operator
def wrong_initial_value(kernel: KernelText) -> Iterator[Edit]:
    lowest = r"-INFINITY|-1e30f|-\d(?:\.0f)?|CUDART_INF_F"
    for found in kernel.matches(rf"(?<![=!<>])=\s*\{{?(?P<value>0(?:\.0?f?)?|{lowest})[,;]"):
        if not kernel.in_loop_header(found.start()):
            yield Edit(*found.span("value"), "1" if found["value"].startswith("0") else "0")
    for found in kernel.host_matches(r"(?<=torch::)zeros"):
        yield Edit(*found.span(), "empty")
