"""Sends groups of submissions to a `KernelEnv` with default settings. It reads a plan as JSON from standard input, and
prints a line of JSON for each of its parts.

It uses only names that every release has, so the `agent_env` on its path may be an earlier release's.
"""

import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypedDict

from agent_env import KernelEnv, Limits, Task


class Group(TypedDict):
    task: dict[str, Any]
    codes: list[str]


class Part(TypedDict):
    groups: list[Group]
    callers: int
    load: float | None
    """A share of the last part's rate. With one, groups come at random moments, whether or not others are answered."""
    full_groups_a_s: float | None
    """Stands in for the last part's rate, so that two releases can get their groups at the same moments."""


def score(env: KernelEnv, group: Group) -> dict[str, Any]:
    started, task = time.monotonic(), Task(**group["task"])
    with ThreadPoolExecutor(len(group["codes"])) as pool:
        verdicts = list(pool.map(lambda code: env.score(task, code), group["codes"]))
    return {"seconds": time.monotonic() - started, "verdicts": [each.model_dump_json() for each in verdicts]}


def send(env: KernelEnv, part: Part, last_groups_a_s: float) -> list[dict[str, Any]]:
    rng, sent = random.Random(0), []
    with ThreadPoolExecutor(len(part["groups"]) if part["load"] else part["callers"]) as pool:
        for group in part["groups"]:
            if sent and part["load"]:
                time.sleep(rng.expovariate(part["load"] * last_groups_a_s))
            sent.append(pool.submit(score, env, group))
    return [each.result() for each in sent]


def main() -> None:
    plan, groups_a_s = json.load(sys.stdin), 0.0
    with KernelEnv(device=plan["device"], limits=Limits(run_s=plan["run_s"])) as env:
        for part in plan["parts"]:
            started = time.monotonic()
            groups = send(env, part, part["full_groups_a_s"] or groups_a_s)
            groups_a_s = len(groups) / (seconds := time.monotonic() - started)
            print(json.dumps({"seconds": seconds, "groups": groups}), flush=True)


if __name__ == "__main__":
    main()
