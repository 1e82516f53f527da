"""Reads a FlashInfer trace folder. A definition is a task, and its workloads are that task's sizes."""

import ast
import logging
import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, NonNegativeInt, ValidationError, model_validator

from agent_env.errors import InputError
from agent_env.records import Record, Task
from agent_env.syntax import tree_of
from agent_env.tasks import flashinfer_inputs as inputs
from agent_env.tasks.cards import CardSizes, TaskFamily, fault_in, with_sizes
from agent_env.tasks.rows import read_rows
from agent_env.tasks.table import python_text

log = logging.getLogger("agent_env")

Name = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]
Numbers = dict[str, int | float]
R = TypeVar("R", bound=Record)


class _Axis(Record):
    type: Literal["const", "var"]
    value: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _has_its_value(self) -> Self:
        if self.type == "const" and self.value is None:
            raise ValueError("a const axis needs a value")
        return self


class _Tensor(Record):
    shape: tuple[Name, ...] | None
    dtype: Name
    description: str | None = None


class _Definition(Record):
    name: str = Field(min_length=1)
    op_type: str
    description: str | None = None
    axes: dict[Name, _Axis]
    inputs: dict[Name, _Tensor]
    reference: str


class _Input(Record):
    value: int | float | bool | None = None


class _Workload(Record):
    axes: dict[Name, NonNegativeInt]
    inputs: dict[str, _Input] = Field(default={})


class _Trace(Record):
    definition: str
    workload: _Workload


def trace_root(folder: Path) -> Path | None:
    """The folder that holds `definitions`, if this is that one, a checkout around it, or a folder inside it."""
    folder = folder.absolute()
    roots = [folder, folder / "flashinfer_trace"]
    roots += [each.parent for each in (folder, folder.parent) if each.name == "definitions"]
    return next((root for root in roots if any(map(_is_definition, (root / "definitions").rglob("*.json")))), None)


def _is_definition(path: Path) -> bool:
    """Also if it is not valid JSON, so that the error says so."""
    try:
        with path.open("rb") as file:
            return b"op_type" in file.read(1 << 20).replace(b"\0", b"")
    except OSError:
        return False


def read_trace_folder(folder: Path, root: Path) -> list[TaskFamily]:
    workloads = defaultdict[str, list[_Workload]](list)
    for path in sorted((root / "workloads").rglob("*.jsonl")):
        for trace in _records(path, _Trace):
            workloads[trace.definition].append(trace.workload)
    inside = folder.absolute().is_relative_to(root / "definitions")
    tasks: dict[str, tuple[Path, TaskFamily]] = {}
    for path in sorted((folder if inside else root / "definitions").rglob("[!.]*.json")):
        for definition in _records(path, _Definition):
            if definition.name in tasks:
                raise InputError(f"two tasks have the id {definition.name!r}: {tasks[definition.name][0]} and {path}")
            try:
                tasks[definition.name] = path, _task_of(definition, workloads[definition.name])
            except ValueError as error:
                raise InputError(f"can't use {path}: {fault_in(error)}") from error
    return [task for _, task in tasks.values()]


def _records(path: Path, kind: type[R]) -> Iterator[R]:
    for row in read_rows(path):
        try:
            if row.problem:
                raise InputError(f"can't read {path}, line {row.line}: {row.problem}")
            yield kind.model_validate(row.value)
        except ValidationError as error:
            raise InputError(f"can't read {path}, line {row.line}: {fault_in(error)}") from None


def _task_of(definition: _Definition, workloads: list[_Workload]) -> TaskFamily:
    constants = {name: axis.value for name, axis in definition.axes.items() if axis.value is not None}
    varying = [name for name in definition.axes if name not in constants]
    for name, tensor in definition.inputs.items():
        if unknown := set(tensor.shape or ()) - set(definition.axes):
            raise ValueError(f"the shape of {name} has {min(unknown)}, which is not one of its axes")
    listed = [_numbers_of(definition, varying, each, constants) for each in workloads]
    if not listed:
        axes = (inputs.assumed_axes(varying, constants, small) for small in (False, True))
        listed = [_numbers_of(definition, varying, _Workload(axes=each), constants) for each in axes]
    listed.sort(key=lambda numbers: -_elements(definition, constants | numbers))
    # Only whole numbers can differ from size to size.
    names = tuple(name for name in listed[0] if all(type(each[name]) is int and each[name] >= 0 for each in listed))
    scalars = {name: value for name, value in listed[0].items() if name not in names}
    # The same scale is recorded both in float32 and in float64.
    alike = [each for each in listed if all(math.isclose(each[k], v, rel_tol=1e-6) for k, v in scalars.items())]
    if len(alike) < len(listed):
        log.warning("%s: %d workloads with other scalars are left out.", definition.name, len(listed) - len(alike))
    *variants, small = dict.fromkeys(tuple(int(each[name]) for name in names) for each in alike)
    task = Task(
        id=definition.name,
        domain=definition.op_type,
        source=_source_of(definition, constants, listed[0]),
        labels=() if workloads else ("assumed_sizes",),
    )
    return with_sizes(task, CardSizes(names=names, small=small, variants=tuple(variants)) if variants else None)


def _numbers_of(definition: _Definition, varying: list[str], workload: _Workload, constants: dict[str, int]) -> Numbers:
    """The axes that vary, and the inputs that are plain numbers."""
    if missing := [name for name in varying if name not in workload.axes]:
        raise ValueError(f"one of its workloads has no value for the axis {missing[0]}")
    numbers: Numbers = {name: workload.axes[name] for name in varying}
    for name, tensor in definition.inputs.items():
        if tensor.shape is None:
            given = workload.inputs.get(name, _Input()).value
            numbers[name] = inputs.assumed_scalar(name, tensor.dtype, constants) if given is None else given
    return numbers


def _elements(definition: _Definition, axes: dict[str, Any]) -> float:
    return sum(math.prod(axes[axis] for axis in each.shape or ()) for each in definition.inputs.values())


def _source_of(definition: _Definition, constants: dict[str, int], numbers: Numbers) -> str:
    shapes = {name: each.shape for name, each in definition.inputs.items()}
    draws = [
        f"    {name} = {inputs.draw(name, each.dtype, shapes, definition.axes)}"
        for name, each in sorted(definition.inputs.items(), key=lambda named: named[0] != "qo_indptr")
        if each.shape is not None
    ]
    arguments = ", ".join(definition.inputs)
    fixed = [name for name in definition.inputs if inputs.is_fixed(name, shapes[name])]
    lines = [
        python_text(definition.reference).strip(),
        "\n\nimport torch\n",
        *(f"{name} = {value!r}" for name, value in (constants | numbers).items()),
        *[f"FIXED_INPUTS = {fixed!r}"] * bool(fixed),
        "\n\nclass Model(torch.nn.Module):",
        _docstring(definition),
        f"    def forward(self, {arguments}):\n        return run({_passed(definition)})",
        *[f"\n\n{inputs.OFFSETS}"] * any("random_offsets" in each for each in draws),
        "\n\ndef get_inputs():",
        *draws,
        f"    return [{arguments}]",
        "\n\ndef get_init_inputs():\n    return []\n",
    ]
    return "\n".join(lines)


def _passed(definition: _Definition) -> str:
    """In the order of `run`'s own parameters if it has the inputs' names, since tools reorder the keys of JSON."""
    tree = tree_of(python_text(definition.reference))
    functions = [node for node in (tree.body if tree else ()) if isinstance(node, ast.FunctionDef)]
    names = [argument.arg for node in functions if node.name == "run" for argument in node.args.args]
    return ", ".join(names if sorted(names) == sorted(definition.inputs) else definition.inputs)


def _docstring(definition: _Definition) -> str:
    described = [f"{name}: {each.description}" for name, each in definition.inputs.items() if each.description]
    lines = [f'"""{definition.description or definition.name}', *[""] * bool(described), *described]
    text = "\n".join(textwrap.fill(each, 116) for each in lines)[3:].replace("\\", "\\\\").replace('"""', "'''")
    return textwrap.indent(f'"""{text}\n"""\n', "    ")
