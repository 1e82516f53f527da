"""What the calls of PyTorch and of Python's built-ins write to, and which of them return a view."""

from collections.abc import Callable
from dataclasses import replace

from agent_env.tools.writes.values import (
    NUMBER,
    UNKNOWN,
    Arguments,
    Fields,
    Input,
    Items,
    Layer,
    Tensor,
    Value,
    content_of,
    either,
    indexed,
    is_number,
    iterated,
    within,
)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


METADATA_ONLY = _names(
    "as_strided_ detach_ rename_ requires_grad_ resize_ resize_as_ set_ share_memory_ squeeze_ swapaxes_ swapdims_ t_ "
    "transpose_ unsqueeze_"
)
VIEWS = _names("data detach squeeze unflatten unsqueeze view view_as view_as_complex view_as_real")
STRIDED_VIEWS = _names(
    "H T as_strided broadcast_to diagonal expand expand_as imag mH mT moveaxis movedim narrow permute real select "
    "swapaxes swapdims t transpose unfold"
)
VIEWS_IF_CONTIGUOUS = _names("contiguous flatten ravel reshape reshape_as")
ALIASES = METADATA_ONLY | VIEWS | STRIDED_VIEWS | VIEWS_IF_CONTIGUOUS
SPLITS = _names("chunk dsplit hsplit split split_with_sizes tensor_split unbind vsplit")
NUMBERS = _names("dim element_size item numel")
TENSOR_PROPERTIES = _names("device dtype grad is_cuda layout requires_grad")
MUTATORS = _names("append clear extend insert pop popitem remove reverse update")
# With the argument that makes each update its running statistics.
NORMS = {"batch_norm": "training", "instance_norm": "use_input_stats"}
# Where `inplace` stands among the arguments of `F.leaky_relu`. It stands one earlier in `nn.LeakyReLU`.
INPLACE_AT = (
    dict.fromkeys(("relu", "relu6", "selu", "silu", "mish", "hardswish", "hardsigmoid"), 1)
    | dict.fromkeys(("leakyrelu", "elu", "celu"), 2)
    | dict.fromkeys(("hardtanh", "threshold", "rrelu"), 3)
)


Write = Callable[[Value], None]


def attribute_of(value: Value, name: str) -> Value:
    """Of anything but the file's own objects."""
    content = content_of(value)
    if name == "shape":
        return Items([NUMBER], exact=False)
    if name == "ndim":
        return NUMBER
    if name in ("data", "T", "mT", "H", "mH", "real", "imag"):
        return _view(value, name)
    if isinstance(value, Input) and not isinstance(content, Tensor) and name not in TENSOR_PROPERTIES:
        return within(value, UNKNOWN, f".{name}")
    return UNKNOWN


def call_method(owner: Value, name: str, call: Arguments, write: Write) -> Value:
    """Of a tensor, or of something that may be one. Those of `torch` that take it first come here too."""
    if "memory_format" in call.keywords:
        return Tensor(contiguous=False)
    if name in ALIASES:
        return _view(owner, name)
    if name.endswith("_") and not name.endswith("__"):
        for each in iterated(owner).items if isinstance(content_of(owner), Items) else [owner]:
            write(each)
        return owner
    if name in SPLITS:
        return Items([_view(owner, name)], exact=False)
    if name in NUMBERS or (name in ("size", "stride") and (call.args or call.keywords)):
        return NUMBER
    if name in ("size", "stride", "tolist"):
        return Items([NUMBER], exact=False)
    content = content_of(owner)
    return content if isinstance(content, Tensor) else UNKNOWN


def call_container_method(owner: Value, name: str, call: Arguments, write: Write, sure: bool) -> Value:
    """Of a list or a dict."""
    content = content_of(owner)
    if name in MUTATORS or name in ("sort", "add_module"):
        write(owner if name in MUTATORS else None)
        if isinstance(content, Fields):
            content.items = dict.fromkeys([*content.items, UNKNOWN], UNKNOWN)
        elif name == "append" and not isinstance(owner, Input):
            content.items.append(call.given(0))
            content.exact &= sure
        else:
            content.items, content.exact = [UNKNOWN], False
    elif isinstance(content, Fields):
        keys = iterated(owner)
        values = [indexed(owner, key) for key in keys.items]
        if name == "get" and call.given(0) in keys.items:
            return indexed(owner, call.given(0))
        pairs = [Items([key, value]) for key, value in zip(keys.items, values, strict=True)]
        if name in (views := {"keys": keys.items, "values": values, "items": pairs}):
            return Items(views[name], keys.exact)
    return UNKNOWN


def call_library(full_name: str, call: Arguments, write: Write) -> Value:
    package, _, name = full_name.rpartition(".")
    if package == "builtins":
        return _call_builtin(name, call)
    if full_name in ("random.choice", "numpy.random.choice"):
        return either(*iterated(call.given(0)).items)
    if package == "math" or (package == "random" and name not in ("sample", "choices")):
        return NUMBER
    if package == "torch.nn":
        return _make_layer(name, call)
    # `clip_grad_norm_` writes only to gradients, and solvers and transforms choose their own layouts.
    if not full_name.startswith("torch.") or package == "torch.nn.utils":
        return UNKNOWN
    result = _call_torch(name, call, write)
    return Tensor(contiguous=False) if package in ("torch.linalg", "torch.fft") and result == Tensor() else result


def _view(value: Value, name: str) -> Value:
    content = content_of(value)
    contiguous = isinstance(content, Tensor) and content.contiguous
    if name in VIEWS_IF_CONTIGUOUS and not contiguous:
        return Tensor()
    view = Tensor(contiguous and (name in VIEWS or name in VIEWS_IF_CONTIGUOUS))
    return within(value, view) if isinstance(value, Input) else view


def _call_torch(name: str, call: Arguments, write: Write) -> Value:
    first = call.args[0] if call.args else call.keywords.get("input", call.keywords.get("tensor", UNKNOWN))
    if (out := call.keywords.get("out")) is not None:
        return call_method(out, "copy_", call, write)
    # Dropout is off while a task is scored.
    if "dropout" in name:
        return first
    if (at := INPLACE_AT.get(name.replace("_", ""))) and call.given(at, "inplace") is True:
        write(first)
        return first
    # With nine arguments it is `torch.batch_norm`, which has them in another order.
    if name in NORMS and len(call.args) < 9 and call.given(5, NORMS[name]) is True:
        write(call.given(1, "running_mean"))
        write(call.given(2, "running_var"))
    result = call_method(first, name, replace(call, args=call.args[1:]), write)
    if result is not UNKNOWN or name.startswith(("is_", "get_", "finfo", "iinfo")) or name[:1].isupper():
        return result
    # A result takes the layout of its operands, where it has any.
    return Tensor(contiguous=not name.endswith(("_like", "_strided")))


def _make_layer(name: str, call: Arguments) -> Value:
    if name == "Sequential":
        return Items(call.args, sequential=True)
    if name in ("ModuleList", "ModuleDict"):
        given = call.args[0] if call.args else Items([]) if name == "ModuleList" else Fields()
        return given if isinstance(given, Items | Fields) else UNKNOWN
    if name == "Identity" or "Dropout" in name:
        return Layer(writes=False)
    if (at := INPLACE_AT.get(name.lower())) and call.given(at - 1, "inplace") is True:
        return Layer(writes=True)
    return UNKNOWN


def _call_builtin(name: str, call: Arguments) -> Value:
    if name in ("float", "int", "len", "round") or (name in ("min", "max", "abs") and all(map(is_number, call.args))):
        return NUMBER
    if name == "range":
        is_empty = len(call.args) == 1 and call.args[0] == 0
        return Items([]) if is_empty else Items([NUMBER], exact=False)
    if name == "dict" and not call.args:
        return Fields(dict(call.keywords))
    if name == "slice":
        return slice(UNKNOWN, UNKNOWN)
    if name == "reversed" and not isinstance(content_of(call.given(0)), Items):
        return UNKNOWN  # a tensor is copied
    if name not in ("list", "tuple", "reversed", "enumerate", "zip") or not call.complete:
        return UNKNOWN
    columns = [iterated(each) for each in call.args] or [Items([])]
    first = columns[0]
    if name == "enumerate":
        return Items([Items([NUMBER, each]) for each in first.items], first.exact)
    if name != "zip":
        return Items(first.items[:: -1 if name == "reversed" else 1], first.exact, is_tuple=name == "tuple")
    if all(each.exact for each in columns):
        return Items([Items(list(row)) for row in zip(*(each.items for each in columns), strict=False)])
    return Items([Items([either(*each.items) for each in columns])], exact=False)
