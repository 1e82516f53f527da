"""Turns a module and example inputs into a task that imports only torch."""

import keyword
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_env.errors import InputError
from agent_env.records import Task
from agent_env.sandbox.host.tensor_files import note_tensor_file
from agent_env.tensor_file import INPUT_PREFIX

if TYPE_CHECKING:
    import torch

    from agent_env.capture.tensor_file import Call

MAX_ERROR_CHARS = 400
TEMPLATE = '''import torch

aten = torch.ops.aten
{fixed}{tensor_file}

class Model(torch.nn.Module):
    """{title}, as PyTorch's operators. Its shapes are fixed."""

    def __init__(self):
        super().__init__()
{members}
    def forward(self, {arguments}):
{body}

def get_inputs():
    return [
{draws}    ]


def get_init_inputs():
    return []
'''


def capture_task(
    model: "torch.nn.Module",
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    id: str = "captured",
    tensor_file: str | os.PathLike[str] | None = None,
    weights: bool = False,
    recorded: "Iterable[Call] | None" = None,
) -> Task:
    """A task that computes what `model(*args, **kwargs)` does, on tensors of the same shapes and dtypes.

    The model is traced here with `torch.export`. The task's weights and inputs are random, with these statistics.

    Args:
        tensor_file: The safetensors file to write, or to replace, for the two options that follow.
        weights: The task is scored with the model's own weights.
        recorded: Pairs of `(args, kwargs)` like the example's, from which each call's inputs are made.
    """
    import torch
    from torch.export.graph_signature import InputKind
    from torch.utils._pytree import tree_leaves

    from agent_env.capture import tensors
    from agent_env.capture.graph import DEVICE, Expression, GraphWriter
    from agent_env.capture.tensor_file import as_arguments, check_can_write, leaves_of_calls, write_tensor_file

    if not isinstance(model, torch.nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, and is a {type(model).__name__}")
    if (tensor_file is not None) != (weights or recorded is not None):
        raise InputError("tensor_file goes with weights=True, recorded=... or both, and they go with it")
    if path := None if tensor_file is None else Path(tensor_file):
        check_can_write(path)
    args, kwargs = as_arguments(args, kwargs)
    calls = [] if recorded is None else leaves_of_calls((args, kwargs), recorded)
    if recorded is not None and not calls:
        raise InputError("recorded holds no call")
    try:
        with torch.no_grad():
            program = torch.export.export(model, args, kwargs, strict=False)
    except Exception as error:
        raise InputError(f"torch.export can't trace the model: {str(error)[:MAX_ERROR_CHARS]}") from error
    program.graph.eliminate_dead_code()
    examples, state = zip(tree_leaves((args, kwargs)), *calls, strict=True), program.state_dict | program.constants
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    inputs, members, given = dict[str, torch.Tensor](), dict[str, str](), list[Any]()
    stored = dict[str, torch.Tensor]()
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        value, *recordings = next(examples) if spec.kind == InputKind.USER_INPUT else [state[spec.target or ""]]
        if not isinstance(value, torch.Tensor) or not node.users:
            given.append(value)
        elif spec.kind == InputKind.USER_INPUT:
            inputs[name := _identifier(node.name, inputs)] = value
            # The task's text gives a mask or a constant as it is.
            if recordings and not (tensors.is_pattern(value) and all(map(value.cpu().equal, recordings))):
                stored[INPUT_PREFIX + name] = torch.stack(recordings)
            given.append(Expression(name))
        else:
            name = _identifier(spec.target or node.name, [*members, *dir(torch.nn.Module())])
            if spec.kind != InputKind.PARAMETER and (code := tensors.constant_like(name, value, weights)):
                members[name] = f'self.register_buffer("{name}", {code})'
            else:
                frozen = ", requires_grad=False" * (not value.requires_grad)
                members[name] = f"self.{name} = torch.nn.Parameter({tensors.random_like(name, value)}{frozen})"
                stored |= {name: value} if weights else {}
            given.append(Expression(f"self.{name}"))
    if not inputs:
        raise InputError("the model reads no tensor among the example inputs")
    writer = GraphWriter(list(inputs))
    results = [writer.text(each) for each in writer.write(program.graph_module, given) if each is not None]
    body = [f"{DEVICE} = {next(iter(inputs))}.device"] * writer.uses_device + writer.lines
    draws = [f"{tensors.random_like(name, each)}," for name, each in inputs.items()]
    fixed = [name for name, each in inputs.items() if tensors.is_never_negative(each) or tensors.is_pattern(each)]
    source = TEMPLATE.format(
        tensor_file=write_tensor_file(path, stored).declaration() if path else "",
        title=type(model).__name__,
        fixed=f"FIXED_INPUTS = {fixed!r}\n" * bool(fixed),
        members=_indented(list(members.values())),
        arguments=", ".join(inputs),
        body=_indented([*body, f"return {', '.join(results) or None}"]),
        draws=_indented(draws),
    )
    if path:
        note_tensor_file(source, path.parent)
    return Task(id=id, domain="captured", source=source)


def _identifier(path: str, taken: Sequence[str] | Mapping[str, Any]) -> str:
    name = re.sub(r"^(?=\d)", "layer_", re.sub(r"\W", "_", path))
    while name in taken or name in ("aten", "torch", "device") or keyword.iskeyword(name):
        name += "_"
    return name


def _indented(lines: Sequence[str]) -> str:
    return "".join(f"        {line}\n" for line in lines)
