"""How rows leave a task: as they are, quantised, reduced, scattered, or written to a cache."""

from agent_env.generation.dims import Size, size_of
from agent_env.generation.draft import FP8, DeadEnd, Draft, Trait, Value, step

# The extremes of such a row are the same for every input, or are tied.
NO_EXTREMES = Trait.SATURATED


@step(widens=False)
def plain(d: Draft, x: Value) -> Value:
    return d.output(x, d.dtype)


@step(Trait.SATURATED)
def softmax(d: Draft, x: Value) -> Value:
    title, function = d.pick({"softmax": "softmax", "log-softmax": "log_softmax"})
    code = x.name
    if function == "softmax" and d.maybe("mask", 0.4):
        lengths = d.indices("lengths", (*x.rows, 1), f"{x.width} + 1", x.width // 2)
        columns = d.let("columns", f"torch.arange({x}.shape[-1], device={x}.device)", (x.width,))
        code, title = f"{x}.masked_fill({columns} >= {lengths}, -torch.inf)", "softmax over the start of each row"
        d.notes.append(f"{lengths} says how much of a row counts, and is never 0.")
        d.needed_share *= 0.75
    d.say(title)
    # Probabilities over a wide row are too small for float16, and their logarithms too alike for 16 bits.
    return d.output(d.let("probs" if function == "softmax" else "log_probs", f"{code}.{function}(-1)", x.shape))


@step(Trait.NORMALISED | Trait.ROW_SCALED)
def unit_rows(d: Draft, x: Value) -> Value:
    d.say("scaling of each row to unit length")
    return d.output(d.let("unit", f"F.normalize({x}, dim=-1)", x.shape), d.dtype)


def _codes(d: Draft, scaled: str) -> tuple[str, str, str, int]:
    """The format's name, its dtype, the code that rounds to it, and its largest value."""
    title, (dtype, code, largest) = d.pick(
        {"int8": ("int8", "({}).round().to(torch.int8)", 127), "fp8": (FP8, f"({{}}).to(torch.{FP8})", 448)}
    )
    return title, dtype, code.format(scaled), largest


@step(NO_EXTREMES)
def quantise_rows(d: Draft, x: Value) -> Value:
    scales = Value(d.name("scales"), (*x.rows, 1))
    title, dtype, code, largest = _codes(d, f"{x} / {scales}")
    d.lines.append(f"{scales} = {x}{_magnitude(x)}.amax(-1, keepdim=True).clamp(min=1e-6) / {largest}")
    d.say(f"{title} quantisation with a scale for each row")
    d.output(d.let("quantised", code, x.shape, dtype=dtype))
    return d.output(scales)


@step(NO_EXTREMES)
def quantise_groups(d: Draft, x: Value) -> Value:
    d.divisible(x.width, size := d.vary(32, 64, 128))
    groups = d.let("groups", f"{x}.unflatten(-1, (-1, {size}))", x.shape)
    scales = Value(d.name("scales"), (*x.rows, x.width // size))
    title, dtype, code, largest = _codes(d, f"{groups} / {scales}.unsqueeze(-1)")
    d.lines.append(f"{scales} = {groups}{_magnitude(x)}.amax(-1).clamp(min=1e-6) / {largest}")
    d.say(f"{title} quantisation with a scale for each {size} channels")
    d.output(d.let("quantised", f"{code}.flatten(-2)", x.shape, dtype=dtype))
    return d.output(scales)


@step(NO_EXTREMES | Trait.POSITIVE | Trait.ACTIVATED)
def quantise_range(d: Draft, x: Value) -> Value:
    packs = d.maybe("int4")
    low, high = Value(d.name("low"), (*x.rows, 1)), d.name("high")
    d.lines.append(f"{low}, {high} = {x}.amin(-1, keepdim=True), {x}.amax(-1, keepdim=True)")
    scales = d.let("scales", f"({high} - {low}).clamp(min=1e-6) / {15 if packs else 255}", low.shape)
    codes = d.let("levels", f"(({x} - {low}) / {scales}).round().to(torch.uint8)", x.shape, dtype="uint8")
    if packs:
        d.divisible(x.width, 2)
        code = f"{codes}[..., 0::2] | ({codes}[..., 1::2] << 4)"
        codes = d.let("nibbles", code, (*x.rows, x.width // 2), dtype="uint8")
    note = "A byte holds two levels, the first in its low half." * packs
    d.say(f"quantisation of each row's range to {4 if packs else 8} bits", note)
    d.output(codes)
    d.output(scales)
    return d.output(low)


@step()
def quantise_static(d: Draft, x: Value) -> Value:
    scales = d.positive("out_scales", (x.width,), 0.02, 0.01)
    d.say("saturating int8 quantisation with a given scale for each channel", f"{scales} are positive.")
    code = f"({x} / {scales}).round().clamp(-128, 127).to(torch.int8)"
    return d.output(d.let("quantised", code, x.shape, dtype="int8"))


def _magnitude(x: Value) -> str:
    return "" if x.traits & Trait.POSITIVE else ".abs()"


@step(NO_EXTREMES | Trait.NORMALISED)
def row_statistic(d: Draft, x: Value) -> Value:
    forms = {
        "log-sum-exp": ("lse", f"{x}.logsumexp(-1)"),
        "length": ("row_norms", f"torch.linalg.vector_norm({x}, dim=-1)"),
        "variance": ("variance", f"{x}.var(-1)"),
    }
    peak = {"largest magnitude": ("peak", f"{x}{_magnitude(x)}.amax(-1)")}
    title, (hint, code) = d.pick(forms if d.has_activation else forms | peak)
    d.say(f"the {title} of each row")
    return d.output(d.let(hint, code, x.rows))


@step(NO_EXTREMES | Trait.NORMALISED)
def column_statistic(d: Draft, x: Value) -> Value:
    if "permuted_rows" in d.outline:
        raise DeadEnd  # the order of the rows would not matter
    forms = {"mean square": f"{x}.square().mean(-2)"}
    peak = {"largest magnitude": f"{x}{_magnitude(x)}.amax(-2)"}
    title, code = d.pick(forms if d.has_activation else forms | peak)
    d.say(f"the {title} of each channel")
    return d.output(d.let("channel_stats", code, (*x.shape[:-2], x.width)))


@step(NO_EXTREMES)
def top_values(d: Draft, x: Value) -> Value:
    if d.has_activation:
        raise DeadEnd
    count = d.vary(2, 4, 8)
    d.say(f"the {count} largest values of each row, in descending order")
    return d.output(d.let("top", f"{x}.topk({count}).values", (*x.rows, count)))


@step(Trait.LINEAR)
def similarity(d: Draft, x: Value) -> Value:
    other = d.input("query", x.shape)
    title, code = d.pick(
        {
            "dot product with": f"({x} * {other}).sum(-1)",
            "squared distance to": f"({x} - {other}).square().sum(-1)",
            "L1 distance to": f"({x} - {other}).abs().sum(-1)",
        }
    )
    d.say(f"each row's {title} its row of {other}")
    return d.output(d.let("score", code, x.rows))


@step(Trait.LINEAR)
def router(d: Draft, x: Value) -> Value:
    experts, count = d.dim("num_experts"), d.vary(2, 4)
    layer = d.member("router", f"nn.Linear({x.width}, {experts}, bias=False)", x.width, experts)
    title, code = d.pick({"softmax": "{}.softmax(-1)", "sigmoid": "torch.sigmoid({})"})
    scores = d.let("affinity", code.format(f"{layer}({x})"), (*x.rows, experts))
    top, chosen = d.name("top"), Value(d.name("experts"), (*x.rows, count), "int64")
    d.lines.append(f"{top}, {chosen} = {scores}.topk({count})")
    if title == "sigmoid" or d.maybe("renormalised"):
        d.lines.append(f"{top} = {top} / {top}.sum(-1, keepdim=True)")
        title = f"renormalised {title}"
    d.say(f"routing to the {count} best experts with {title} weights")
    d.output(Value(top, chosen.shape))
    return d.output(chosen)


@step(Trait.LINEAR, ranks=[2])
def segment_sum(d: Draft, x: Value) -> Value:
    count = d.dim("num_segments")
    in_order = d.maybe("sorted")
    draw = f"torch.randint(0, {count}, {{shape}})" + ".sort().values" * in_order
    segments = d.input("segment_ids", x.rows, draw, "int64")
    totals = d.input("totals", (count, x.width), dtype="float32", passes=0)
    d.lines.append(f"{totals}.index_add_(0, {segments}, {x})")
    d.labels.append("in_place")
    note = f"{segments} {'ascend' if in_order else 'are in any order'}, and a segment may be empty."
    d.say(f"addition of each row to its segment's row of {totals}, in place", note)
    return totals


@step(Trait.LINEAR, ranks=[3])
def pool_sequence(d: Draft, x: Value) -> Value:
    lengths = d.indices("lengths", (x.shape[0], 1, 1), f"{x.shape[1]} + 1", size_of(x.shape[1]) // 2)
    valid = d.let("valid", f"torch.arange({x}.shape[1], device={x}.device).unsqueeze(-1) < {lengths}", x.rows)
    forms = {
        "mean": f"({x} * {valid}).sum(1) / {lengths}.squeeze(1)",
        "softmax-weighted mean": f"({x} * {x}.masked_fill(~{valid}, -torch.inf).softmax(1)).sum(1)",
        "maximum": f"{x}.masked_fill(~{valid}, -torch.inf).amax(1)",
    }
    title, code = d.pick({"mean": forms["mean"]} if x.traits & NO_EXTREMES or d.has_activation else forms)
    d.say(f"the {title} over each sequence", f"{lengths} says how many of its tokens count, and is never 0.")
    d.needed_share *= 0.75
    return d.output(d.let("summary", code, (x.shape[0], x.width)))


def _slots(d: Draft, x: Value) -> tuple[Value, Size]:
    count = size_of(x.shape[0]) * 2
    d.labels.append("in_place")
    slots = d.input("slots", x.rows, f"torch.randperm({count})[:{x.shape[0]}]", "int64")
    d.notes.append(f"No two {slots} are equal, and the other slots must stay as they are.")
    return slots, count


@step(ranks=[2], widens=False)
def write_cache(d: Draft, x: Value) -> Value:
    slots, count = _slots(d, x)
    if d.maybe("pair"):
        d.divisible(x.width, 2)
        keys, values = (d.input(hint, (count, x.width // 2), passes=0.5) for hint in ("key_cache", "value_cache"))
        d.lines.append(f"{keys}[{slots}], {values}[{slots}] = {x.cast(d.dtype)}.chunk(2, -1)")
        d.say(f"a write of each row's halves to its slot of {keys} and of {values}")
        return keys
    cache = d.input("cache", (count, x.width), passes=0.5)
    d.lines.append(f"{cache}[{slots}] = {x.cast(d.dtype)}")
    d.say(f"a write of each row to its slot of {cache}")
    return cache


@step(NO_EXTREMES, ranks=[2])
def write_int8_cache(d: Draft, x: Value) -> Value:
    slots, count = _slots(d, x)
    cache = d.input("cache", (count, x.width), "torch.randint(-127, 128, {shape}{dtype})", "int8", passes=0.5)
    kept = d.positive("cache_scales", (count, 1), 0.02, 0.01)
    scales = d.let("scales", f"{x}{_magnitude(x)}.amax(-1, keepdim=True).clamp(min=1e-6) / 127", (*x.rows, 1))
    d.lines += [f"{cache}[{slots}] = ({x} / {scales}).round().to(torch.int8)", f"{kept}[{slots}] = {scales}"]
    d.say(f"a write of each row to its slot of {cache}, as int8 with its scale")
    return cache


@step()
def moving_average(d: Draft, x: Value) -> Value:
    average = d.input("average", x.shape, dtype="float32", passes=2)
    d.lines.append(f"{average}.lerp_({x}, {d.vary(0.1, 0.25)})")
    d.labels.append("in_place")
    d.say(f"an update of the moving {average} in place")
    return average


WHOLE = (*[plain] * 6, softmax, unit_rows)
QUANTISED = (quantise_rows, quantise_groups, quantise_range, quantise_static)
REDUCED = (row_statistic, column_statistic, top_values, similarity, router, segment_sum, pool_sequence, pool_sequence)
WRITTEN = (write_cache, write_cache, write_int8_cache, moving_average)
STATISTICS = (row_statistic, column_statistic)
