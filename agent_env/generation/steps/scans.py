"""Steps that run along a sequence, which is dimension 1 of (batch, time, channels)."""

from agent_env.generation.draft import Draft, Trait, Value, step

# Compiling a reference unrolls its loop.
MOST_LOOP_STEPS = 128


def _counts(d: Draft, x: Value) -> Value:
    return d.let("counts", f"torch.arange(1, {x}.shape[1] + 1, device={x}.device).unsqueeze(-1)", x.shape[1:2])


@step(Trait.SHIFTED | Trait.NORMALISED)
def cumulative_norm(d: Draft, x: Value) -> Value:
    counts = _counts(d, x)
    power = d.let("power", f"{x}.square().cumsum(1) / {counts}", x.shape)
    d.say("division by each channel's running root mean square")
    traits = Trait.NORMALISED | x.traits & Trait.POSITIVE
    return d.let("normed", f"{x} * torch.rsqrt({power} + 0.01)", x.shape, traits)


@step(Trait.SHIFTED)
def running_mean(d: Draft, x: Value) -> Value:
    counts = _counts(d, x)
    d.say("subtraction of each channel's running mean")
    return d.let("centred", f"{x} - {x}.cumsum(1) / {counts}", x.shape, x.traits & (Trait.LINEAR | Trait.SCALED))


@step()
def weighted_prefix(d: Draft, x: Value) -> Value:
    logits = d.input("importance", x.shape)
    weights = d.let("weights", f"F.softplus({logits.wide}) + 0.01", x.shape)
    backwards = d.maybe("backwards", 0.3)
    total = "{}.flip(1).cumsum(1).flip(1)" if backwards else "{}.cumsum(1)"
    d.say(f"a weighted mean over each {'suffix' if backwards else 'prefix'}")
    code = f"{total.format(f'({weights} * {x})')} / {total.format(weights)}"
    return d.let("averaged", code, x.shape, x.traits & (Trait.POSITIVE | Trait.SHIFTED | Trait.SCALED))


@step(Trait.SATURATED | Trait.SHIFTED)
def running_extreme(d: Draft, x: Value) -> Value:
    title, code = d.pick(
        {
            "the drop from each channel's running maximum": "{0}.cummax(1).values - {0}",
            "the rise from each channel's running minimum": "{0} - {0}.cummin(1).values",
            "the gap to each channel's running log-sum-exp": "{0}.logcumsumexp(1) - {0}",
        }
    )
    d.say(title)
    return d.let("gap", code.format(x), x.shape, Trait.POSITIVE | x.traits & Trait.SCALED)


@step()
def token_shift(d: Draft, x: Value) -> Value:
    mix = d.parameter("mix", (x.width,), "torch.rand({})")
    previous = d.let("previous", f"F.pad({x}, (0, 0, 1, -1))", x.shape)
    d.say("a blend of each token with the one before it", "Zeros stand before the first token.")
    kept = x.traits & (Trait.LINEAR | Trait.POSITIVE | Trait.SCALED)
    return d.let("mixed", f"torch.lerp({x}, {previous}, {mix})", x.shape, kept)


@step()
def causal_convolution(d: Draft, x: Value) -> Value:
    taps, dilation = d.vary(3, 4, 7), d.vary(2, 4) if d.maybe("dilated", 0.3) else 1
    options = f", dilation={dilation}" * (dilation > 1)
    conv = d.member("conv", f"nn.Conv1d({x.width}, {x.width}, {taps}{options}, groups={x.width})", x.width, taps)
    d.say(f"a {'dilated ' * (dilation > 1)}causal depthwise convolution")
    code = f"{conv}(F.pad({x}.mT, ({(taps - 1) * dilation}, 0))).mT"
    return d.let("convolved", code, x.shape, Trait.LINEAR | Trait.SCALED | Trait.SHIFTED)


@step(Trait.SATURATED)
def sliding_window(d: Draft, x: Value) -> Value:
    size = d.vary(3, 5, 8)
    title, pool = d.pick({"mean": "avg_pool1d", "maximum": "max_pool1d"})
    d.say(f"the {title} over the last {size} steps", "Zeros stand before the first step.")
    kept = x.traits & (Trait.POSITIVE | Trait.SCALED | Trait.LINEAR | Trait.ACTIVATED)
    return d.let("pooled", f"F.{pool}(F.pad({x}.mT, ({size - 1}, 0)), {size}, stride=1).mT", x.shape, kept)


@step()
def recurrence(d: Draft, x: Value) -> Value:
    d.limits["seq_len"] = MOST_LOOP_STEPS
    d.labels += ["python_loop", "serial"]
    title, update = d.pick(
        {
            "a gated linear recurrence": "{a} * {h} + (1 - {a}) * {x}",
            "a variance-preserving linear recurrence": "{a} * {h} + torch.sqrt(1.001 - {a} ** 2) * {x}",
            "a discounted sum": "{a} * {h} + {x}",
            "a tanh recurrence": "torch.tanh({a} * {h} + {x})",
        }
    )
    logits = d.input("forget", x.shape)
    decay, note = d.let("decay", f"torch.sigmoid({logits.wide})", x.shape), ""
    if d.maybe("resets", 0.3):
        resets = d.input("resets", (*x.rows, 1), "torch.rand({sizes}) < 0.1", "bool")
        decay, note = d.update(decay, f"{decay} * ~{resets}"), f"The state is forgotten where {resets} is set."
    carried, backwards = d.maybe("state", 0.4), d.maybe("backwards", 0.25)
    state, steps = d.name("h"), d.name("states")
    start = d.input("state", (x.shape[0], x.width), dtype="float32", passes=2) if carried else None
    order = f"reversed(range({x}.shape[1]))" if backwards else f"range({x}.shape[1])"
    d.lines += [
        f"{state}, {steps} = {start or f'torch.zeros_like({x}[:, 0])'}, []",
        f"for t in {order}:",
        f"    {state} = {update.format(a=f'{decay}[:, t]', h=state, x=f'{x}[:, t]')}",
        f"    {steps}.append({state})",
    ]
    if start:
        d.lines.append(f"{start}.copy_({state})")
        d.labels.append("in_place")
        note += f" The recurrence starts from {start}, and leaves its last value there."
    d.say(title + " from the last step to the first" * backwards, note.strip())
    traits = Trait.SATURATED if "tanh" in update else x.traits & (Trait.POSITIVE | Trait.SCALED)
    return d.let("scanned", f"torch.stack({steps}{'[::-1]' * backwards}, 1)", x.shape, traits)


SCANS = (
    cumulative_norm,
    running_mean,
    weighted_prefix,
    running_extreme,
    token_shift,
    causal_convolution,
    sliding_window,
    recurrence,
    recurrence,
)
