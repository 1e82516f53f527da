"""Sorts refusals by their kind, so that they can be counted. Pure."""

import re

from agent_env.records import Verdict

RAISED = re.compile(r"(?:\w*Error|\w*Exception|SystemExit)(?=:)")
MISSING_MODULE = re.compile(r"No module named '(\w+)")
NAMED_RESULT, PARAMETER = re.compile(r"(?:the input )?`[^`]*`"), re.compile(r"its parameter \S+")
END_OF_THE_KIND = re.compile(r"[.,] |\n|: (?!it )")
MAX_CHARS = 90


def kind_of_cause(verdict: Verdict) -> str:
    if verdict.status != "task_error":
        return f"it could not be checked ({verdict.status})"
    if missing := MISSING_MODULE.search(verdict.cause):
        return f"it imports {missing[1]}, which is not installed"
    if raised := RAISED.match(verdict.cause):
        return f"it raises {raised[0]}"
    general = PARAMETER.sub("one of its parameters", NAMED_RESULT.sub("an output", verdict.cause))
    return END_OF_THE_KIND.split(general)[0].removesuffix(".")[:MAX_CHARS]
