"""Finds the parts of a task that its results don't depend on, by changing each in turn."""

import ast
import copy

import torch
from torch.utils._pytree import tree_leaves

from agent_env.sandbox.contract.rules import TOLERANCE_FLOOR
from agent_env.sandbox.judge.weights import Weights


class _Call:
    def __init__(self, source):
        self.source = source
        torch.manual_seed(0)
        module = self._module(source)
        self.model, self.inputs = module["Model"](*module["get_init_inputs"]()), module["get_inputs"]()
        self.other_inputs = [module["get_inputs"]() for _ in range(3)]
        Weights(self.model, [], 0, "cpu").finish({})
        self.expected = self.results(self.model, self.inputs)

    def _module(self, code):
        exec(compile(code, "task", "exec"), module := {"__name__": "task", "_or": self._or})
        return module

    def _or(self, value, operand):
        """The operand stands in for a value that was computed from it, and is not just a cast or a view of it."""
        alike = all(isinstance(each, torch.Tensor) and each.is_floating_point() for each in (value, operand))
        if alike and value.shape == operand.shape and not torch.equal(value, operand.to(value.dtype)):
            self.skipped = True
            return operand.to(value.dtype)
        return value

    def results(self, model, inputs):
        given = [each.clone() for each in inputs]
        returned = [each for each in tree_leaves(model(*given)) if each is not None]
        return returned + [each for each in given if each._version]

    def with_tree(self, tree):
        model = copy.copy(self.model)
        model.__class__, self.skipped = self._module(ast.fix_missing_locations(tree))["Model"], False
        return model

    def passes(self, model, inputs):
        return all(map(_is_close, self.results(model, inputs), self.expected))


def _is_close(got, expected):
    floor = TOLERANCE_FLOOR.get(str(expected.dtype).removeprefix("torch."))
    got, expected = got.float(), expected.float()
    if floor is None:
        return (got != expected).float().mean() < 0.01
    return torch.allclose(got, expected, floor, floor * expected.square().mean().sqrt().item())


def _forward_of(tree):
    return next(node for node in ast.walk(tree) if getattr(node, "name", None) == "forward")


@torch.no_grad()
def idle_parts(source):
    """The inputs, parameters and lines that a kernel could leave out and still pass."""
    call, forward = _Call(source), _forward_of(ast.parse(source))
    idle = [
        f"the input {argument.arg}"
        for at, argument in enumerate(forward.args.args[1:])
        if all(call.passes(call.model, [*call.inputs[:at], o[at], *call.inputs[at + 1 :]]) for o in call.other_inputs)
    ]
    for name, _ in call.model.named_parameters():
        parameter = (model := copy.deepcopy(call.model)).get_parameter(name)
        parameter.add_(torch.randn_like(parameter))
        idle += [f"the parameter {name}"] * call.passes(model, call.inputs)
    for at, line in enumerate(forward.body):
        # An allocation takes only its size from the tensors that it names.
        if isinstance(line, ast.Assign | ast.Return) and "new_zeros" not in ast.unparse(line):
            for name in sorted({node.id for node in ast.walk(line.value) if isinstance(node, ast.Name)}):
                changed = _forward_of(tree := ast.parse(source)).body[at]
                changed.value = ast.Call(ast.Name("_or", ast.Load()), [changed.value, ast.Name(name, ast.Load())], [])
                if (
                    name not in ("torch", "F", "self")
                    and call.passes(call.with_tree(tree), call.inputs)
                    and call.skipped
                ):
                    idle.append(f"the line `{ast.unparse(line)}`, for {name}")
    return idle
