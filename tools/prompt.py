"""The prompt and the device's data sheet, from templates."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import jinja2
import jinja2.meta

from agent_env.backward import has_backward
from agent_env.errors import InputError
from agent_env.quoting import fence_for
from agent_env.records import Device, EpisodeRules, Machine, ScoringOptions, Task
from agent_env.sandbox.contract import rules as judging
from agent_env.sandbox.contract.control import control_code
from agent_env.sandbox.contract.languages import LANGUAGES
from agent_env.tensor_file import JITTER, names_a_tensor_file
from agent_env.tf32 import uses_tf32
from agent_env.tools.writes.analysis import written_inputs


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("agent_env.tools"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def prompt_messages(
    task: Task,
    device: Device,
    rules: EpisodeRules,
    scoring: ScoringOptions,
    system_template: str | None = None,
    task_template: str | None = None,
    tool_budgets: Mapping[str, int] | None = None,
    *,
    tool_calls: bool = True,
    specs: str = "",
) -> list[dict[str, str]]:
    """A user's template replaces the built-in text, which it can quote as `default`. An empty message is left out."""
    variables = {
        "task_id": task.id,
        "domain": task.domain,
        "source": task.source,
        "fence": fence_for(task.source),
        "device": device,
        "rules": dict(rules) | {"baseline": scoring.baseline, "tf32": scoring.tf32},
        "limits": scoring.limits,
        "tool_budgets": tool_budgets or {},
        "tool_calls": tool_calls,
        "specs": specs,
        "tf32": uses_tf32(task.source, scoring.tf32),
        "backward": has_backward(task.source),
        "tensor_file": names_a_tensor_file(task.source),
        "written_inputs": written_inputs(task.source),
        "language": LANGUAGES[scoring.language].title if scoring.language else None,
        "example": control_code(scoring.language or device),
    }
    system = (
        _templates().get_template("system.md.j2").render(variables, judging=judging, asked=scoring.language).strip()
    )
    user = _templates().get_template("task.md.j2").render(variables, jitter=JITTER).strip()
    if system_template is not None:
        system = _render("system", system_template, variables | {"default": system})
    if task_template is not None:
        user = _render("task", task_template, variables | {"default": user})
    return [{"role": role, "content": text} for role, text in {"system": system, "user": user}.items() if text]


def _render(name: str, template: str, variables: dict[str, Any]) -> str:
    try:
        compiled, used = _compile(template)
        text = compiled.render(variables).strip()
    except jinja2.TemplateSyntaxError as error:
        hint = "Put literal braces between {% raw %} and {% endraw %}."
        raise InputError(f"the {name} template, line {error.lineno}: {error.message}. {hint}") from None
    except Exception as error:  # a template's expressions can raise anything
        raise InputError(f"the {name} template: {error}. Its variables are {', '.join(variables)}.") from None
    if name == "task" and not used & {"source", "default"}:
        raise InputError("the task template must show the task, with {{ source }} or {{ default }}")
    return text


@lru_cache(maxsize=16)
def _compile(template: str) -> tuple[jinja2.Template, set[str]]:
    """With the variables that it uses."""
    return _templates().from_string(template), jinja2.meta.find_undeclared_variables(_templates().parse(template))


def describe_machine(machine: Machine, device: Device) -> str:
    template = _templates().get_template("specs.txt.j2")
    languages = [
        f"{spec.title} {machine.languages[name]}" for name, spec in LANGUAGES.items() if name in machine.languages
    ]
    return template.render(
        machine=machine, device=device, languages=languages, capability=judging.DEFAULT_CAPABILITY
    ).strip()
