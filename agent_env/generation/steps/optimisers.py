"""Optimiser steps, which write to a parameter and to their state."""

from agent_env.generation.draft import DeadEnd, Draft, Value, step


@step()
def unscale(d: Draft, g: Value) -> Value:
    scale = d.positive("loss_scale", (1,), 2, 1.5)
    d.say(f"division of the gradient by {scale}")
    return d.update(g, f"{g} / {scale}")


@step()
def clip(d: Draft, g: Value) -> Value:
    title, code = d.pick(
        {
            "by value": f"{g}.clamp(-1.0, 1.0)",
            "by each row's root mean square": f"{g} * (0.2 / {g}.square().mean(1, keepdim=True).sqrt()).clamp(max=1.0)",
            "by its global norm": f"{g} * (0.2 * {g}.numel() ** 0.5 / torch.linalg.vector_norm({g})).clamp(max=1.0)",
        }
    )
    d.say(f"clipping of the gradient {title}")
    return d.update(g, code)


@step()
def centralise(d: Draft, g: Value) -> Value:
    d.say("subtraction of each row's mean from the gradient")
    return d.update(g, f"{g} - {g}.mean(1, keepdim=True)")


@step()
def accumulate(d: Draft, g: Value) -> Value:
    earlier = d.input("accumulated_grad", g.shape, dtype="float32")
    d.say("averaging with an accumulated gradient")
    return d.update(g, f"0.5 * ({g} + {earlier})")


def _momentum(d: Draft, g: Value) -> Value:
    return d.input("exp_avg", g.shape, "torch.randn({args}) * 0.3", "float32", passes=2)


def _second_moment(d: Draft, hint: str, g: Value, by_row: bool = False) -> Value:
    shape = (g.shape[0], 1) if by_row else g.shape
    state = d.input(hint, shape, "torch.rand({args}) + 0.1", "float32", fixed=True, passes=2)
    d.notes.append(f"{state} is positive.")
    return state


@step()
def sgd(d: Draft, g: Value) -> Value:
    momentum, nesterov = _momentum(d, g), d.maybe("nesterov")
    d.lines.append(f"{momentum}.mul_(0.9).add_({g})")
    d.say("SGD with " + "Nesterov " * nesterov + "momentum")
    return d.let("update", f"{g} + 0.9 * {momentum}", g.shape) if nesterov else momentum


@step()
def adam(d: Draft, g: Value) -> Value:
    first, second = _momentum(d, g), _second_moment(d, "exp_avg_sq", g)
    beta = d.vary(0.95, 0.98)
    title, (line, divisor) = d.pick(
        {
            "Adam": (f"{second}.lerp_({g}.square(), {1 - beta:.2g})", f"{second}.sqrt()"),
            "AdaBelief": (f"{second}.lerp_(({g} - {first}).square(), {1 - beta:.2g})", f"{second}.sqrt()"),
            "Adamax": (f"{second}.copy_(torch.maximum({beta} * {second}, {g}.abs()))", second.name),
        }
    )
    d.lines += [f"{first}.lerp_({g}, 0.1)", line]
    top = first.name
    if d.maybe("nesterov", 0.3):
        top, title = f"torch.lerp({first}, {g}, 0.1)", f"{title} with Nesterov momentum"
    if "sqrt" in divisor and d.maybe("corrected"):
        count = d.indices("step", (1,), 20, 1)
        top, divisor = f"{top} / (1 - 0.9**{count})", f"({second} / (1 - {beta}**{count})).sqrt()"
        title = f"bias-corrected {title}"
        d.notes.append(f"{count} counts from 1.")
    d.say(title)
    return d.let("update", f"{top} / ({divisor} + 1e-8)", g.shape)


@step()
def rms_scaled(d: Draft, g: Value) -> Value:
    by_row = d.maybe("rows", 0.4)
    state = _second_moment(d, "square_avg", g, by_row)
    square = f"{g}.square()" + ".mean(1, keepdim=True)" * by_row
    title, code = d.pick({"RMSprop": f"{state}.lerp_({square}, 0.1)", "Adagrad": f"{state}.add_({square})"})
    d.lines.append(code)
    d.say("row-wise " * by_row + title)
    return d.let("update", f"{g} / ({state}.sqrt() + 1e-8)", g.shape)


@step()
def lion(d: Draft, g: Value) -> Value:
    momentum = _momentum(d, g)
    update = d.let("update", f"torch.tanh(8 * torch.lerp({momentum}, {g}, 0.1))", g.shape)
    d.lines.append(f"{momentum}.lerp_({g}, 0.05)")
    d.say("Lion with a smooth sign")
    return update


@step()
def adafactor(d: Draft, g: Value) -> Value:
    rows = _second_moment(d, "row_var", g, by_row=True)
    columns = d.positive("column_var", (1, g.width), least=0.1)
    square = d.let("square", f"{g}.square()", g.shape)
    d.lines += [
        f"{rows}.lerp_({square}.mean(1, keepdim=True), 0.2)",
        f"{columns}.lerp_({square}.mean(0, keepdim=True), 0.2)",
    ]
    d.say("Adafactor's factored second moment", f"So is {columns}.")
    return d.let("update", f"{g} * torch.rsqrt({rows} * {columns} / {rows}.mean())", g.shape)


def optimise(d: Draft) -> None:
    shape = (d.dim("num_rows"), d.dim("num_columns"))
    param = d.input("param", shape, "torch.randn({args}) * 0.1", "float32", passes=2)
    g = d.widened(d.input("grad", shape))
    d.labels.append("in_place")
    d.notes.append(f"{param} and the optimiser's state are updated in place.")
    for _ in range(d.vary(0, 1, 1, 2)):
        g = d.apply((unscale, clip, clip, centralise, accumulate), g)
    if "unscale" in d.outline and "clip" in d.outline and "by value" not in d.choices:
        raise DeadEnd  # clipping by a norm takes the scale out anyway
    decay = d.vary("", "coupled", "decoupled", "decoupled")
    if decay == "coupled":
        d.enter("l2_penalty", "an L2 penalty")
        g = d.update(g, f"{g} + 0.1 * {param}")
    update = d.apply((sgd, adam, adam, adam, rms_scaled, lion, adafactor), g)
    if d.maybe("cautious", 0.2) and d.outline[-1] in ("sgd", "adam", "lion"):
        d.enter("cautious", "a mask of the updates that oppose the gradient")
        update = d.let("masked", f"{update} * ({update} * {g} > 0)", shape)
    if decay == "decoupled":
        d.enter("weight_decay", "decoupled weight decay")
        update = d.let("decayed", f"{update} + 0.1 * {param}", shape)
    if "corrected" not in d.choices and d.maybe("trust", 0.25):
        d.enter("trust_ratio", "a trust ratio for each row")
        norm = "{}.norm(dim=1, keepdim=True)"
        ratio = d.let("trust", f"{norm.format(param)} / ({norm.format(update)} + 1e-6)", shape[:1])
        update = d.let("trusted", f"{ratio} * {update}", shape)
    d.lines.append(f"{param}.sub_({update}, alpha={d.vary(0.02, 0.05)})")
    if d.maybe("average", 0.25):
        average = d.input("param_avg", shape, "torch.randn({args}) * 0.1", "float32", passes=2)
        d.enter("param_average", "a moving average of the parameter")
        d.lines.append(f"{average}.lerp_({param}, 0.1)")
    if d.dtype != "float32" and d.maybe("copy", 0.5):
        d.enter("param_copy", "a 16-bit copy of the new parameter")
        d.output(d.let("param_copy", param.cast(d.dtype), shape, dtype=d.dtype))
    # Rows that were clipped by their norm all have the same one.
    if d.maybe("norms", 0.2) and "by each row's root mean square" not in d.choices:
        d.enter("grad_norms", "the norm of each row of the gradient as it was used")
        d.output(d.let("grad_norms", f"torch.linalg.vector_norm({g}, dim=1)", shape[:1]))
