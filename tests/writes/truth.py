"""Runs a reference to see which of its inputs it writes to."""

import torch

from tests.library.footprint import model_and_inputs


def _parts(value, path):
    """Each tensor, container and number, by the expression that reaches it."""
    if isinstance(value, torch.Tensor):
        data = None if value.is_meta else value.detach().flatten().clone().view(torch.uint8).numpy().tobytes()
        # The version also counts changes of shape, and misses writes through `.data`.
        yield path, (value, value._version if value.is_meta else None, data)
        return
    if isinstance(value, dict):
        steps = {f"[{key!r}]": each for key, each in value.items()}
    elif hasattr(value, "_asdict") or hasattr(value, "__dict__"):
        steps = {f".{key}": each for key, each in (getattr(value, "_asdict", None) or vars(value).copy)().items()}
    elif isinstance(value, list | tuple):
        steps = {f"[{at}]": each for at, each in enumerate(value)}
    else:
        steps = {}
    yield path, (value, list(steps), None)
    for step, each in steps.items():
        yield from _parts(each, path + step)


def really_written(task):
    with torch.no_grad():
        model, inputs = model_and_inputs(task)
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.eval()
        code = getattr(model.forward, "__wrapped__", model.forward).__code__
        named = dict(zip(code.co_varnames[1 : code.co_argcount], inputs, strict=False))
        named["rest"] = inputs[len(named) :]
        before = {path: state for name, value in named.items() for path, state in _parts(value, name)}
        model(*inputs)
        after = {path: state for name, value in named.items() for path, state in _parts(value, name)}
    return {
        path
        for path, (value, *state) in before.items()
        if path not in after or after[path][0] is not value or list(after[path][1:]) != state
    }


def covers(name, path):
    return path == name or path.startswith((f"{name}[", f"{name}."))


def errors(said, truth):
    """What is said and not so, and what is so and not said."""
    false = [name for name in said if not any(covers(name, path) for path in truth)]
    return false, sorted(path for path in truth if not any(covers(name, path) for name in said))
