"""The names that torch's headers would have declared in a stock build. Listed once for each toolchain."""

import re

from agent_env.records import Record
from agent_env.sandbox.builder.cpp_text import COMMENT_OR_LITERAL, DIRECTIVE

TOKEN = re.compile(r"[A-Za-z_]\w*|[(){};]")
# A list is made of each. nvcc adds names of its own to those of a .cu file.
LISTED_SOURCES = {
    "main.cpp": ["torch/extension.h"],
    "cuda.cu": ["torch/extension.h"],
    "c10.cu": ["torch/extension.h", "c10/cuda/CUDAException.h", "c10/cuda/CUDAGuard.h", "c10/cuda/CUDAStream.h"],
}


def listing_for(in_cuda_source: bool, lacks_c10: bool) -> str:
    return "c10.cu" if lacks_c10 else "cuda.cu" if in_cuda_source else "main.cpp"


class HeaderNames(Record):
    unqualified: frozenset[str]
    """Macros, and names in the global namespace."""
    qualified: frozenset[str]
    """As `namespace::name`, with the innermost namespace alone."""


def list_names(preprocessed: str) -> HeaderNames:
    """Errs towards listing too much: a needless name only costs a stock build."""
    unqualified = set(re.findall(r"^#define (\w+)", preprocessed, re.MULTILINE))
    qualified: set[str] = set()
    scopes, parentheses, skipped = [""], 0, 0
    statement: list[str] = []
    for token in TOKEN.findall(COMMENT_OR_LITERAL.sub(" ", DIRECTIVE.sub("", preprocessed))):
        if skipped:
            skipped += (token == "{") - (token == "}")
        elif token in "()":
            parentheses += 1 if token == "(" else -1
        elif token == "{":
            if parentheses == 0 and "namespace" in statement and statement[-1] != "namespace":
                named = [word for word in statement if word != "__attribute__"][-1]
                scopes.append(scopes[-1] if "inline" in statement else named)
            elif parentheses == 0 and (statement[-1:] in (["extern"], ["namespace"]) or "enum" in statement):
                scopes.append(scopes[-1])
            else:
                skipped = 1
            statement = []
        elif token in "};":
            statement = []
            if token == "}" and len(scopes) > 1:
                scopes.pop()
        elif parentheses == 0:
            statement.append(token)
            qualified.add(f"{scopes[-1]}::{token}") if scopes[-1] else unqualified.add(token)
    return HeaderNames(unqualified=frozenset(unqualified), qualified=frozenset(qualified))
