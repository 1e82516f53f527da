"""The prompt and the device's data sheet, from templates."""

import re
from functools import cache

import jinja2

from agent_env.records import Device, EpisodeRules, Limits, Machine, Task
from agent_env.sandbox.contract import rules as judging
from agent_env.sandbox.contract.control import control_code


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("agent_env.tools"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def prompt_messages(task: Task, device: Device, rules: EpisodeRules, limits: Limits) -> list[dict[str, str]]:
    system = _templates().get_template("system.md.j2")
    # Longer than any run of backticks in the source, which then can't close its own block.
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", task.source))])
    texts = {
        "system": system.render(
            device=device, rules=rules, limits=limits, judging=judging, example=control_code(device)
        ),
        "user": _templates().get_template("task.md.j2").render(device=device, source=task.source, fence=fence),
    }
    return [{"role": role, "content": text.strip()} for role, text in texts.items()]


def describe_machine(machine: Machine, device: Device) -> str:
    template = _templates().get_template("specs.txt.j2")
    return template.render(machine=machine, device=device, capability=judging.DEFAULT_CAPABILITY).strip()
