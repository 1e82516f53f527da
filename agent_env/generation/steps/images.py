"""Convolutions, norms and resampling of (batch, channels, height, width)."""

from agent_env.generation.dims import Size, elements, size_of
from agent_env.generation.draft import CASTS, Draft, Trait, Value, step
from agent_env.generation.steps.rows import AFFINE, activation, epsilon

# Winograd's method needs 4 products for a 3x3 filter, and about as few for larger ones.
LEAST_PRODUCTS_PER_FILTER = 4


def image(d: Draft) -> Value:
    shape = tuple(map(d.dim, ("batch", "channels", "height", "width")))
    # Without an offset every channel's mean is 0, and a kernel could do without the means that norms and gates take.
    draw = "torch.randn({sizes}) + torch.randn(batch, channels, 1, 1)"
    if d.vary(True, True, False):
        return d.input("x", shape, draw if d.dtype == "float32" else f"({draw}){CASTS[d.dtype]}")
    d.labels.append("strided")
    d.notes.append("x is stored with its channels last.")
    return d.input("x", shape, f"({draw}).to(torch.{d.dtype}, memory_format=torch.channels_last)")


def _convolve(d: Draft, x: Value, hint: str, out: Size, size: int, *, stride: int = 1, groups: Size | int = 1) -> Value:
    batch, channels, height, width = map(size_of, x.shape)
    dilation = 2 if size == 3 and stride == 1 and d.maybe("dilated", 0.2) else 1
    bias = d.maybe("bias")
    options = {"stride": stride, "padding": size // 2 * dilation, "dilation": dilation, "groups": groups}
    text = "".join(f", {name}={value}" for name, value in options.items() if value != int(name != "padding"))
    layer = f"nn.Conv2d({channels}, {out}, {size}{text}{', bias=False' * (not bias)}{d.dtype_argument})"
    for side in (height, width) if stride > 1 else ():
        d.divisible(side, stride)
    shape = (batch, out, height // stride, width // stride)
    summed = channels // groups if isinstance(groups, int) else Size()
    conv = d.member(hint, layer, out, summed, size * size)
    d.multiply(*shape, summed, min(size * size, LEAST_PRODUCTS_PER_FILTER))
    traits = Trait.LINEAR | Trait.SCALED | (Trait.SHIFTED if bias else Trait.NONE)
    return d.let(f"{hint}_out", f"{conv}({x.cast(d.dtype)})", shape, traits, d.dtype)


@step(Trait.LINEAR, widens=False)
def convolution(d: Draft, x: Value) -> Value:
    title, (size, stride) = d.pick({"3x3": (3, 1), "pointwise": (1, 1), "strided 3x3": (3, 2)})
    d.say(f"a {title} convolution")
    return _convolve(d, x, "conv", d.dim("out_channels"), size, stride=stride)


@step(Trait.LINEAR, widens=False)
def grouped_convolution(d: Draft, x: Value) -> Value:
    out = d.dim("out_channels")
    for channels in (x.shape[1], out):
        d.divisible(channels, 4)
    d.say("a 3x3 convolution in 4 groups")
    return _convolve(d, x, "group_conv", out, 3, groups=4)


@step(Trait.LINEAR, widens=False)
def depthwise_convolution(d: Draft, x: Value) -> Value:
    size, channels, strided = d.vary(3, 5, 7), size_of(x.shape[1]), d.maybe("strided", 0.3)
    d.say(f"a {'strided ' * strided}{size}x{size} depthwise convolution")
    return _convolve(d, x, "depthwise", channels, size, stride=1 + strided, groups=channels)


@step(Trait.LINEAR, widens=False)
def transposed_convolution(d: Draft, x: Value) -> Value:
    batch, channels, height, width = map(size_of, x.shape)
    out = d.dim("out_channels")
    layer = f"nn.ConvTranspose2d({channels}, {out}, 4, stride=2, padding=1{d.dtype_argument})"
    conv = d.member("upconv", layer, channels, out, 16)
    d.multiply(*x.shape, out, LEAST_PRODUCTS_PER_FILTER)
    d.say("a transposed convolution that doubles each side")
    shape = (batch, out, height * 2, width * 2)
    return d.let("upsampled", f"{conv}({x.cast(d.dtype)})", shape, Trait.LINEAR | AFFINE, d.dtype)


@step(Trait.LINEAR, widens=False)
def gated_convolution(d: Draft, x: Value) -> Value:
    out = d.dim("out_channels")
    features, gate = _convolve(d, x, "feature_conv", out, 3), _convolve(d, x, "gate_conv", out, 1)
    d.say("a 3x3 convolution gated by a pointwise one")
    return d.let("gated", f"{features} * torch.sigmoid({gate.wide})", features.shape, Trait.ACTIVATED)


@step(Trait.NORMALISED)
def group_norm(d: Draft, x: Value) -> Value:
    d.divisible(x.shape[1], 2 * (groups := d.vary(2, 4, 8)))
    norm = d.member("group_norm", f"nn.GroupNorm({groups}, {x.shape[1]}, eps={epsilon(d)})", x.shape[1])
    d.say("group norm")
    return d.let("normed", f"{norm}({x})", x.shape, Trait.NORMALISED | AFFINE)


@step(Trait.NORMALISED | Trait.SHIFTED | Trait.ROW_SCALED)
def spatial_norm(d: Draft, x: Value) -> Value:
    title, layer = d.pick(
        {
            "batch norm": "nn.BatchNorm2d({}, track_running_stats=False)",
            "instance norm": "nn.InstanceNorm2d({}, affine=True)",
        }
    )
    d.say(title)
    norm = d.member(title.replace(" ", "_"), layer.format(x.shape[1]), x.shape[1])
    return d.let("normed", f"{norm}({x})", x.shape, Trait.NORMALISED | AFFINE | x.traits & Trait.LINEAR)


@step(Trait.NORMALISED)
def pixel_norm(d: Draft, x: Value) -> Value:
    weight = d.parameter("norm_weight", (x.shape[1], 1, 1))
    d.say("RMS norm over each pixel's channels")
    code = f"{x} * torch.rsqrt({x}.square().mean(1, keepdim=True) + {epsilon(d)}) * {weight}"
    return d.let("normed", code, x.shape, Trait.NORMALISED | Trait.SCALED | x.traits & Trait.POSITIVE)


@step(Trait.SHIFTED)
def film(d: Draft, x: Value) -> Value:
    shape = (*x.shape[:2], 1, 1)
    scale, shift = (d.input(hint, shape, "torch.randn({args}) * 0.3") for hint in ("scale", "shift"))
    d.say("a scale and a shift for each sample's channels")
    traits = AFFINE | x.traits & (Trait.NORMALISED | Trait.SATURATED)
    return d.let("modulated", f"{x} * (1 + {scale.wide}) + {shift}", x.shape, traits)


@step(Trait.NORMALISED)
def squeeze_excite(d: Draft, x: Value) -> Value:
    channels = x.shape[1]
    layer = d.member("excite", f"nn.Linear({channels}, {channels})", channels, channels)
    title, code = d.pick({"means": "{}.mean((2, 3))", "root mean squares": "{}.square().mean((2, 3)).sqrt()"})
    gate = d.let("channel_gate", f"torch.sigmoid({layer}({code.format(x)}))", x.shape[:2])
    d.say(f"a gate on each channel, computed from the channels' {title}")
    return d.let("excited", f"{x} * {gate}[:, :, None, None]", x.shape, x.traits | Trait.ROW_SCALED)


@step(Trait.SATURATED)
def spatial_gate(d: Draft, x: Value) -> Value:
    d.say("a gate on each pixel, computed from its channels' mean and maximum")
    code = f"torch.sigmoid({x}.mean(1, keepdim=True) + {x}.amax(1, keepdim=True) - 1)"
    gate = d.let("pixel_gate", code, (x.shape[0], *x.shape[2:]))
    return d.let("attended", f"{x} * {gate}", x.shape, Trait.NORMALISED | x.traits & (Trait.POSITIVE | Trait.ACTIVATED))


@step()
def skip_connection(d: Draft, x: Value) -> Value:
    skip = d.input("skip", x.shape)
    d.say(f"addition of {skip}")
    return d.let("summed", f"{x} + {skip}", x.shape, x.traits & (Trait.LINEAR | Trait.SHIFTED))


@step(Trait.SATURATED)
def downsample(d: Draft, x: Value) -> Value:
    forms = {
        "2x2 max pooling": "F.max_pool2d({}, 2)",
        "3x3 max pooling with a stride of 2": "F.max_pool2d({}, 3, 2, 1)",
    }
    # An average of a convolution is a smaller convolution.
    title, code = d.pick(forms if x.traits & Trait.LINEAR else forms | {"2x2 average pooling": "F.avg_pool2d({}, 2)"})
    for side in x.shape[2:]:
        d.divisible(side, 2)
    d.say(title)
    shape = (*x.shape[:2], *(size_of(side) // 2 for side in x.shape[2:]))
    kept = x.traits & ~Trait.LINEAR
    # Nearly every maximum is positive, which leaves a ReLU nothing to do.
    return d.let("pooled", code.format(x), shape, kept | Trait.ACTIVATED if "max" in code else kept)


@step()
def upsample(d: Draft, x: Value) -> Value:
    batch, channels, height, width = map(size_of, x.shape)
    if d.maybe("shuffle"):
        d.divisible(channels, 4)
        title, code, channels = "a pixel shuffle", f"F.pixel_shuffle({x}, 2)", channels // 4
    else:
        title, code = "bilinear upsampling by 2", f'F.interpolate({x}, scale_factor=2, mode="bilinear")'
    d.say(title)
    return d.let("enlarged", code, (batch, channels, height * 2, width * 2), x.traits)


@step(widens=False)
def to_tokens(d: Draft, x: Value) -> Value:
    d.say("flattening of the pixels to tokens")
    shape = (x.shape[0], elements(x.shape[2:]), x.shape[1])
    return d.let("tokens", f"{x}.flatten(2).mT", shape, x.traits, x.dtype)


@step(Trait.LINEAR | Trait.NORMALISED | Trait.SATURATED)
def global_pool(d: Draft, x: Value) -> Value:
    forms = {"mean": "{}.mean((2, 3))", "root mean square": "{}.square().mean((2, 3)).sqrt()"}
    title, code = d.pick(forms if d.has_activation else forms | {"maximum": "{}.amax((2, 3))"})
    d.say(f"the {title} of each channel over the image")
    return d.output(d.let("descriptor", code.format(x), x.shape[:2]))


CONVOLUTIONS = (
    *[convolution] * 3,
    grouped_convolution,
    *[depthwise_convolution] * 2,
    transposed_convolution,
    gated_convolution,
)
IMAGE_STEPS = (
    *[activation] * 4,
    group_norm,
    spatial_norm,
    pixel_norm,
    film,
    squeeze_excite,
    spatial_gate,
    skip_connection,
    downsample,
    upsample,
)
