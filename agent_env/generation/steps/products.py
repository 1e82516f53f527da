"""Matrix products. Their factors have the task's dtype, so that tensor cores can make them."""

from dataclasses import replace

from agent_env.generation.dims import Size
from agent_env.generation.draft import FP8, Draft, Trait, Value, step
from agent_env.generation.steps.rows import ACTIVATIONS, GATES

PRODUCT = Trait.LINEAR | Trait.SCALED


def project(d: Draft, x: Value, width: Size, layer: str, hint: str, bias: bool = False) -> Value:
    options = f"{', bias=False' * (not bias)}{d.dtype_argument}"
    module = d.member(layer, f"nn.Linear({x.width}, {width}{options})", x.width, width)
    d.multiply(*x.shape, width)
    traits = PRODUCT | (Trait.SHIFTED if bias else x.traits & (Trait.ROW_SCALED | Trait.SHIFTED))
    return d.let(hint, f"{module}({x.cast(d.dtype)})", (*x.rows, width), traits, d.dtype)


def _narrowed(d: Draft, x: Value) -> Value:
    """For an operand of several products."""
    return x if x.dtype == d.dtype else d.let("operand", x.cast(d.dtype), x.shape, x.traits, d.dtype)


@step(Trait.LINEAR, widens=False)
def linear(d: Draft, x: Value) -> Value:
    bias = d.maybe("bias")
    d.say("a linear layer" + " without a bias" * (not bias))
    return project(d, x, d.dim("out_size"), "proj", "projected", bias)


@step(Trait.LINEAR, widens=False)
def gated_linear(d: Draft, x: Value) -> Value:
    (title, code), x, inner = d.pick(GATES), _narrowed(d, x), d.dim("inner_size")
    gate, up = project(d, x, inner, "gate_proj", "gate"), project(d, x, inner, "up_proj", "up")
    gated = d.let("gated", f"{code.format(gate.wide)} * {up}", gate.shape, Trait.ACTIVATED)
    if d.maybe("down"):
        d.say(f"a {title} feed-forward block")
        return project(d, gated, x.width, "down_proj", "down")
    d.say(f"two projections joined by {title}")
    return gated


@step(Trait.LINEAR, widens=False)
def feed_forward(d: Draft, x: Value) -> Value:
    title, (code, _) = d.pick(ACTIVATIONS)
    inner = d.widened(project(d, x, d.dim("inner_size"), "fc1", "inner", bias=True))
    d.say(f"two linear layers with {title} between them")
    return project(d, d.update(inner, code.format(inner)), x.width, "fc2", "outer", bias=True)


@step(Trait.LINEAR, ranks=[3], widens=False)
def adapted_linear(d: Draft, x: Value) -> Value:
    x, width, rank = _narrowed(d, x), d.dim("out_size"), d.dim("rank")
    down = d.input("lora_a", (x.shape[0], x.width, rank), f"torch.randn({{args}}) / ({x.width}) ** 0.5")
    up = d.input("lora_b", (x.shape[0], rank, width), f"torch.randn({{args}}) / {rank}**0.5")
    base = project(d, x, width, "base_proj", "base")
    d.say("a linear layer with a low-rank adapter for each sample")
    return d.let("adapted", f"{base.wide} + 0.5 * ({x} @ {down} @ {up})", base.shape, Trait.LINEAR)


@step(Trait.LINEAR, widens=False)
def quantised_linear(d: Draft, x: Value) -> Value:
    width = d.dim("out_size")
    title, (dtype, draw) = d.pick(
        {
            "int8": ("int8", "torch.randint(-127, 128, {shape}{dtype})"),
            "fp8": (FP8, f"(torch.randn({{sizes}}) * 64).clamp(-448, 448).to(torch.{FP8})"),
        }
    )
    codes = d.input("weight_codes", (width, x.width), draw, dtype)
    spread = f"(torch.rand({{args}}) + 0.5) / (64 * ({x.width}) ** 0.5)"
    if d.maybe("groups"):
        d.divisible(x.width, group := d.vary(64, 128))
        scales = d.input("weight_scales", (width, x.width // group), spread, "float32", fixed=True)
        scale, title = f"{scales}.repeat_interleave({group}, -1)", f"{title} weights in groups of {group}"
    else:
        scale = d.input("weight_scales", (width, 1), spread, "float32", fixed=True).name
        title = f"{title} weights and a scale for each output"
    weight = d.let("weight", f"{codes}.float() * {scale}", codes.shape)
    d.multiply(*x.shape, width)
    d.say(f"a linear layer with {title}")
    code = f"F.linear({x.cast(d.dtype)}, {weight.cast(d.dtype)})"
    return d.let("projected", code, (*x.rows, width), PRODUCT | x.traits & (Trait.ROW_SCALED | Trait.SHIFTED), d.dtype)


@step(Trait.LINEAR, ranks=[3], widens=False)
def batched_product(d: Draft, x: Value) -> Value:
    width, transposed = d.dim("out_size"), d.maybe("transposed")
    shape = (x.shape[0], width, x.width) if transposed else (x.shape[0], x.width, width)
    weights = d.input("expert_weights", shape, f"torch.randn({{args}}) / ({x.width}) ** 0.5")
    d.multiply(*x.shape, width)
    d.say("a product with each sample's own matrix")
    traits = Trait.LINEAR | x.traits & Trait.ROW_SCALED
    return d.let("product", f"{x.cast(d.dtype)} @ {weights}{'.mT' * transposed}", (*x.rows, width), traits, d.dtype)


@step(Trait.LINEAR, widens=False)
def block_diagonal(d: Draft, x: Value) -> Value:
    d.divisible(x.width, size := d.vary(32, 64, 128))
    fill = f"torch.randn({{}}{d.dtype_argument}) / {size}**0.5"
    blocks = d.parameter("blocks", (x.width // size, size, size), fill)
    groups = d.let("groups", f"{x.cast(d.dtype)}.unflatten(-1, (-1, {size}))", x.shape)
    d.multiply(*x.shape, size)
    d.say("a block-diagonal linear layer")
    code = f'torch.einsum("...gi,gio->...go", {groups}, {blocks}).flatten(-2)'
    return d.let("projected", code, x.shape, PRODUCT | x.traits & (Trait.ROW_SCALED | Trait.SHIFTED), d.dtype)


@step(Trait.LINEAR, widens=False)
def cross_layer(d: Draft, x: Value) -> Value:
    first = d.input("x0", x.shape)
    mixed = project(d, x, x.width, "cross_proj", "crossed", bias=True)
    d.say(f"a feature-crossing layer, which multiplies a projection by {first} and adds its own input")
    return replace(d.update(mixed, f"{first} * {mixed.wide} + {x}"), traits=Trait.NONE)


PRODUCTS = (
    *[linear] * 3,
    gated_linear,
    feed_forward,
    adapted_linear,
    quantised_linear,
    batched_product,
    block_diagonal,
    cross_layer,
)
