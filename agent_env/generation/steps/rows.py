"""Norms, activations, gates and residuals, along the last dimension. Each keeps its values near 1 in size."""

from agent_env.generation.draft import DeadEnd, Draft, Trait, Value, step

NO_NORM = Trait.NORMALISED | Trait.ROW_SCALED
NO_ACTIVATION = Trait.ACTIVATED | Trait.POSITIVE | Trait.SATURATED
AFFINE = Trait.SCALED | Trait.SHIFTED
ACTIVATIONS = {
    "SiLU": ("F.silu({0})", Trait.NONE),
    "GELU": ("F.gelu({0})", Trait.NONE),
    "tanh GELU": ('F.gelu({0}, approximate="tanh")', Trait.NONE),
    "quick GELU": ("{0} * torch.sigmoid(1.702 * {0})", Trait.NONE),
    "ReLU": ("F.relu({0})", Trait.POSITIVE),
    "squared ReLU": ("F.relu({0}).square()", Trait.POSITIVE),
    "leaky ReLU": ("F.leaky_relu({0}, 0.2)", Trait.NONE),
    "Mish": ("F.mish({0})", Trait.NONE),
    "hard swish": ("F.hardswish({0})", Trait.NONE),
    "softplus": ("F.softplus({0})", Trait.POSITIVE),
    "tanh": ("torch.tanh({0})", Trait.SATURATED),
}
ANY_SCALE = Trait.ROW_SCALED | Trait.GROUP_SCALED
GATES = {"SwiGLU": "F.silu({})", "GeGLU": "F.gelu({})", "ReGLU": "F.relu({})", "GLU": "torch.sigmoid({})"}


def epsilon(d: Draft) -> str:
    return d.vary("1e-5", "1e-6")


def _scales_kept(x: Value, activation: str) -> Trait:
    """A positive factor passes through a ReLU."""
    return x.traits & ANY_SCALE if "ReLU" in activation or activation == "ReGLU" else Trait.NONE


@step(NO_NORM)
def rms_norm(d: Draft, x: Value) -> Value:
    if d.maybe("offset", 0.3):
        weight = d.parameter("norm_weight", (x.width,), "torch.zeros({})")
        d.say("RMS norm with a weight of 1 + w")
        code = f"{x} * torch.rsqrt({x}.square().mean(-1, keepdim=True) + {epsilon(d)}) * (1 + {weight})"
    else:
        d.say("RMS norm")
        code = f"{d.member('rms_norm', f'nn.RMSNorm({x.width}, eps={epsilon(d)})', x.width)}({x})"
    kept = x.traits & Trait.POSITIVE
    return d.let("normed", code, x.shape, NO_NORM | Trait.SCALED | kept)


@step(NO_NORM)
def layer_norm(d: Draft, x: Value) -> Value:
    bare = d.maybe("no bias", 0.3)
    norm = d.member("layer_norm", f"nn.LayerNorm({x.width}, eps={epsilon(d)}{', bias=False' * bare})", x.width)
    d.say("layer norm" + " without a bias" * bare)
    return d.let(
        "normed", f"{norm}({x})", x.shape, Trait.NORMALISED | (Trait.SCALED | Trait.ROW_SCALED if bare else AFFINE)
    )


@step(NO_NORM | Trait.GROUP_SCALED)
def head_norm(d: Draft, x: Value) -> Value:
    d.divisible(x.width, size := d.vary(32, 64, 128))
    title, kind = d.pick({"RMS norm": "RMSNorm", "layer norm": "LayerNorm"})
    norm = d.member("head_norm", f"nn.{kind}({size}, eps={epsilon(d)})", size)
    d.say(f"{title} over each head of {size} channels")
    traits = NO_NORM | AFFINE | x.traits & Trait.POSITIVE
    return d.let("normed", f"{norm}({x}.unflatten(-1, (-1, {size}))).flatten(-2)", x.shape, traits)


@step(NO_NORM, ranks=[3])
def adaptive_norm(d: Draft, x: Value) -> Value:
    shift, scale = (d.input(hint, (x.shape[0], 1, x.width), "torch.randn({args}) * 0.3") for hint in ("shift", "scale"))
    title, function = d.pick({"layer norm": "layer_norm", "RMS norm": "rms_norm"})
    d.say(f"{title} with a {shift} and a {scale} for each sample")
    code = f"F.{function}({x}, {x}.shape[-1:], eps={epsilon(d)}) * (1 + {scale.wide}) + {shift}"
    return d.let("modulated", code, x.shape, Trait.NORMALISED | AFFINE)


@step(Trait.NORMALISED | AFFINE, ranks=[2])
def batch_norm(d: Draft, x: Value) -> Value:
    if not d.has_activation:
        raise DeadEnd  # over many rows of noise every mean is 0, so a kernel could do without it
    norm = d.member("batch_norm", f"nn.BatchNorm1d({x.width}, track_running_stats=False)", x.width)
    d.say("batch norm over the rows")
    return d.let("normed", f"{norm}({x})", x.shape, Trait.NORMALISED | AFFINE | x.traits & Trait.LINEAR)


@step(NO_ACTIVATION)
def activation(d: Draft, x: Value) -> Value:
    title, (code, traits) = d.pick(ACTIVATIONS)
    d.say(title)
    return d.let("activated", code.format(x), x.shape, Trait.ACTIVATED | traits | _scales_kept(x, title))


@step(NO_ACTIVATION)
def learnt_activation(d: Draft, x: Value) -> Value:
    title, (code, start, traits) = d.pick(
        {
            "PReLU": ("torch.where({0} > 0, {0}, {1} * {0})", 0.25, Trait.NONE),
            "Snake": ("{0} + torch.sin({1} * {0}).square() / {1}", 1.0, Trait.NONE),
            "dynamic tanh": ("torch.tanh({1} * {0})", 1.5, Trait.SATURATED),
            "Swish with a learnt slope": ("{0} * torch.sigmoid({1} * {0})", 2.0, Trait.NONE),
        }
    )
    alpha = d.parameter("alpha", (x.width,), f"torch.full(({{}},), {start})")
    d.say(title)
    return d.let("activated", code.format(x, alpha), x.shape, Trait.ACTIVATED | traits | _scales_kept(x, title))


@step(NO_ACTIVATION)
def split_gate(d: Draft, x: Value) -> Value:
    d.divisible(x.width, 2)
    (title, code), gate, up = d.pick(GATES), d.name("gate"), d.name("up")
    if d.maybe("interleaved", 0.3):
        d.lines.append(f"{gate}, {up} = {x}[..., 0::2], {x}[..., 1::2]")
        d.say(f"{title} on interleaved channels")
    else:
        if "concatenated" in d.outline:
            raise DeadEnd  # it would take apart what was just joined
        d.lines.append(f"{gate}, {up} = {x}.chunk(2, -1)")
        d.say(f"{title} on the two halves of each row")
    return d.let(
        "gated", f"{code.format(gate)} * {up}", (*x.rows, x.width // 2), Trait.ACTIVATED | _scales_kept(x, title)
    )


@step()
def input_gate(d: Draft, x: Value) -> Value:
    gate = d.input("z", x.shape)
    title, code = d.pick({"SiLU": "F.silu({})", "sigmoid": "torch.sigmoid({})", "GELU": "F.gelu({})"})
    d.say(f"a {title} gate from {gate}")
    kept = x.traits & (Trait.POSITIVE | Trait.ACTIVATED | ANY_SCALE)
    return d.let("gated", f"{x} * {code.format(gate.wide)}", x.shape, kept)


@step()
def highway(d: Draft, x: Value) -> Value:
    carry, gate = d.input("carry", x.shape), d.input("carry_gate", x.shape)
    d.say(f"a gated blend with {carry}")
    return d.let("blended", f"torch.lerp({x}, {carry.wide}, torch.sigmoid({gate.wide}))", x.shape)


@step(Trait.SHIFTED)
def bias(d: Draft, x: Value) -> Value:
    code, title = f"{x}", "a bias"
    if not x.traits & (Trait.SCALED | Trait.LINEAR) and d.maybe("scale"):
        code, title = f"{x} * {d.parameter('gain', (x.width,))}", "a gain and a bias for each channel"
    offset = d.parameter("bias", (x.width,), "torch.zeros({})")
    d.say(title)
    kept = x.traits & (Trait.LINEAR | Trait.NORMALISED | Trait.SATURATED)
    return d.let("shifted", f"{code} + {offset}", x.shape, AFFINE | kept)


@step()
def residual(d: Draft, x: Value) -> Value:
    written = d.maybe("in place", 0.25)
    stream = d.input("residual", x.shape, passes=1 + written)
    scaled = not x.traits & (Trait.SCALED | Trait.LINEAR) and d.maybe("layer scale", 0.3)
    branch = f"{d.parameter('layer_scale', (x.width,))} * {x}" if scaled else x.name
    total = d.let("hidden", f"{stream} + {branch}", x.shape, x.traits & (Trait.LINEAR | Trait.SHIFTED))
    d.say("a residual add" + " with layer scale" * scaled, f"The sum is written back to {stream}." * written)
    if written:
        d.lines.append(f"{stream}.copy_({total})")
        d.labels.append("in_place")
    return total


@step()
def dropout(d: Draft, x: Value) -> Value:
    rate = d.vary(0.1, 0.2)
    keep = d.input("keep", x.shape, f"torch.rand({{sizes}}) > {rate}", "bool")
    d.say("dropout with a given mask")
    d.needed_share *= 1 - rate
    kept = x.traits & ~(Trait.LINEAR | Trait.SHIFTED)
    return d.let("dropped", f"{x} * {keep} / {1 - rate:g}", x.shape, kept)


@step(Trait.ROW_SCALED)
def row_weights(d: Draft, x: Value) -> Value:
    weights = d.positive("token_weights", (*x.rows, 1))
    d.say("a weight for each row", f"{weights} are positive.")
    return d.let("weighted", f"{x} * {weights}", x.shape, x.traits | Trait.ROW_SCALED)


@step()
def rotary(d: Draft, x: Value) -> Value:
    d.divisible(x.width, size := d.vary(32, 64, 128))
    angles = d.positive("angles", (x.rows[-1], 1, size // 2), 6.28, 0)
    heads = d.let("heads", f"{x}.unflatten(-1, (-1, {size}))", x.shape)
    interleaved, first, second = d.maybe("interleaved"), d.name("x1"), d.name("x2")
    cos, sin = d.name("cos"), d.name("sin")
    d.lines += [
        f"{cos}, {sin} = {angles}.cos(), {angles}.sin()",
        f"{first}, {second} = "
        + (f"{heads}[..., 0::2], {heads}[..., 1::2]" if interleaved else f"{heads}.chunk(2, -1)"),
    ]
    pair = f"({first} * {cos} - {second} * {sin}, {second} * {cos} + {first} * {sin})"
    code = f"torch.stack({pair}, -1).flatten(-3)" if interleaved else f"torch.cat({pair}, -1).flatten(-2)"
    pairs = "neighbouring channels" if interleaved else "the two halves of each head"
    d.say(f"a rotary embedding of {pairs}", f"All heads of a token turn by the same {angles}, in radians.")
    return d.let("rotated", code, x.shape, x.traits & (Trait.NORMALISED | ANY_SCALE | Trait.LINEAR))


NORMS = (rms_norm, rms_norm, layer_norm, layer_norm, head_norm, adaptive_norm, batch_norm)
NONLINEAR = (activation, activation, activation, learnt_activation, split_gate, input_gate)
ROW_STEPS = (*NORMS, *NONLINEAR, residual, residual, highway, bias, dropout, row_weights, rotary)
