"""Writes an exported graph as lines of plain ATen operators."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from agent_env.capture.tensors import literal
from agent_env.errors import InputError

# They only check, or do nothing once dropout is off.
CHECKS = ("_assert_tensor_metadata", "_assert_scalar", "sym_constrain_range_for_size")
DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
IDENTITIES = (*DROPOUTS, *(f"{name}_" for name in DROPOUTS), "alias", "lift_fresh_copy", "detach_")
# Attention and the recurrent layers take their dropout as an argument.
DROPOUT_RATES = ("dropout_p", "dropout")
DEVICE = "device"


class Expression(str):
    """An expression, as opposed to a string that an operator is given."""


class GraphWriter:
    def __init__(self, taken: Sequence[str]) -> None:
        self.lines: list[str] = []
        self.uses_device = False
        self._taken = {*taken, DEVICE, "aten", "torch", "self"}

    def write(self, module: torch.fx.GraphModule, arguments: Sequence[Any]) -> Any:
        """Gives the graph's results, with `Expression` for each tensor."""
        given, values = iter(arguments), dict[torch.fx.Node, Any]()
        for node in module.graph.nodes:
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "placeholder":
                values[node] = next(given)
            elif node.op == "get_attr":
                values[node] = getattr(module, node.target)
            else:
                values[node] = self._call(node, args, kwargs)
        raise AssertionError("a graph ends in its output")

    def text(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.text, value))}]"
        if isinstance(value, torch.device):
            self.uses_device = True
            return DEVICE
        return value if isinstance(value, Expression) else literal(value)

    def _call(self, node: torch.fx.Node, args: Any, kwargs: Any) -> Any:
        target, name = node.target, getattr(node.target, "__name__", str(node.target))
        if target is operator.getitem:
            return Expression(f"{args[0]}[{args[1]}]") if isinstance(args[0], Expression) else args[0][args[1]]
        if name == "wrap_with_set_grad_enabled":
            return self.write(args[1], args[2:])
        if name == "wrap_with_autocast" and not args[2]:
            return self.write(args[4], args[5:])
        if not isinstance(target, torch._ops.OpOverload) or target.namespace != "aten":
            raise InputError(f"the model calls {target}, which is not one of PyTorch's own operators on tensors")
        packet, _, overload = name.partition(".")
        if packet in CHECKS:
            return None
        if packet in IDENTITIES:
            return args[0]
        names = [each.name for each in target._schema.arguments]
        args = [0.0 if key in DROPOUT_RATES else value for key, value in zip(names, args, strict=False)]
        kwargs = {key: 0.0 if key in DROPOUT_RATES else value for key, value in kwargs.items()}
        passed = [*map(self.text, args), *(f"{key}={self.text(value)}" for key, value in kwargs.items())]
        call = f"aten.{packet if overload == 'default' else name}({', '.join(passed)})"
        result = node.name
        while result in self._taken:
            result += "_"
        self._taken.add(result)
        self.lines.append(f"{result} = {call}" if node.users else call)
        return Expression(result)
