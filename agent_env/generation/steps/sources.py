"""Where a task's rows come from: an input in some layout, a lookup, or quantised storage."""

from collections.abc import Callable

from agent_env.generation.dims import Shape, Size
from agent_env.generation.draft import FP8, Draft, Trait, Value

Source = Callable[[Draft, Shape, Size], Value]


def dense(d: Draft, rows: Shape, width: Size, hint: str = "x") -> Value:
    lead, layout = ", ".join(map(str, rows)), d.vary(*["contiguous"] * 6, "sliced", "transposed")
    if layout == "contiguous":
        return d.input(hint, (*rows, width))
    d.labels.append("strided")
    if layout == "sliced":
        padding = d.vary(3, 8, 64)
        x = d.input(hint, (*rows, width), f"torch.randn({lead}, {width} + {padding}{{dtype}})[..., :-{padding}]")
        d.notes.append(f"{x} is a slice of a wider tensor, so there are gaps between its rows.")
    else:
        stored = ", ".join(map(str, (*rows[:-1], width, rows[-1])))
        x = d.input(hint, (*rows, width), f"torch.randn({stored}{{dtype}}).transpose(-1, -2)")
        d.notes.append(f"{x} is stored with its last two dimensions swapped.")
    return x


def embedding(d: Draft, rows: Shape, width: Size) -> Value:
    size = d.dim("table_size")
    ids, table = d.indices("token_ids", rows, size), d.input("table", (size, width), passes=0)
    code, title = f"{table}[{ids}]", "an embedding lookup"
    if summed := d.maybe("types"):
        kinds, second = d.indices("type_ids", rows, 4), d.input("type_table", (4, width), passes=0)
        code = f"{code}{'.float()' * (d.dtype != 'float32')} + {second}[{kinds}]"
        title = "a sum of token and type embeddings"
    d.enter("embedding", title, "Ids may repeat.")
    return d.let("embedded", code, (*rows, width), dtype="float32" if summed else d.dtype)


def embedding_bag(d: Draft, rows: Shape, width: Size) -> Value:
    size, bag = d.dim("table_size"), d.dim("bag_size")
    ids, table = d.indices("bag_ids", (*rows, bag), size), d.input("table", (size, width), passes=0)
    found = d.widened(d.let("found", f"{table}[{ids}]", (*rows, bag, width), dtype=d.dtype))
    title, code = d.pick({"mean": "{}.mean(-2)", "maximum": "{}.amax(-2)", "weighted sum": ""})
    code = code.format(found) or f"({found} * {d.positive('bag_weights', (*rows, bag, 1), least=0)}).sum(-2)"
    d.labels.append("gather_bound")
    d.enter("embedding_bag", f"the {title} of each bag of embeddings", "A bag may hold an id twice.")
    return d.let("pooled", code, (*rows, width))


def expert_mix(d: Draft, rows: Shape, width: Size) -> Value:
    count = d.vary(2, 4)
    outputs = d.input("expert_out", (*rows, count, width))
    weights = d.input("routing", (*rows, count), "torch.randn({args}).softmax(-1)", "float32", fixed=True)
    d.enter("expert_mix", "a weighted sum of experts' outputs", f"A token's {weights} weights sum to 1.")
    return d.let("mixed", f"({outputs.wide} * {weights}.unsqueeze(-1)).sum(-2)", (*rows, width))


def permuted_rows(d: Draft, rows: Shape, width: Size) -> Value:
    x = d.input("x", (*rows, width))
    order = d.input("order", rows[-1:], "torch.randperm({args})", d.vary("int64", "int32"))
    d.enter("permuted_rows", "a gather of rows", f"{order} is a permutation.")
    return d.let("gathered", f"{x}.index_select(-2, {order})", x.shape, dtype=d.dtype)


def dequantised_rows(d: Draft, rows: Shape, width: Size) -> Value:
    title, (dtype, draw, spread) = d.pick(
        {
            "int8": ("int8", "torch.randint(-127, 128, {shape}{dtype})", 0.02),
            "fp8": (FP8, f"(torch.randn({{sizes}}) * 64).clamp(-448, 448).to(torch.{FP8})", 0.02),
        }
    )
    codes = d.input("codes", (*rows, width), draw, dtype)
    if d.maybe("groups"):
        group = d.vary(32, 64, 128)
        d.divisible(width, 2 * group)
        scales = d.positive("in_scales", (*rows, width // group), spread, spread / 4)
        d.enter("dequantised_groups", f"dequantisation of {title} groups", f"Each {group} {codes} share a scale.")
        return d.let("x", f"{codes}.float() * {scales}.repeat_interleave({group}, -1)", codes.shape, Trait.GROUP_SCALED)
    scales = d.positive("in_scales", (*rows, 1), spread, spread / 4)
    d.enter("dequantised_rows", f"dequantisation of {title} rows", f"{scales} are positive.")
    return d.let("x", f"{codes}.float() * {scales}", codes.shape, Trait.ROW_SCALED)


def unpacked_int4(d: Draft, rows: Shape, width: Size) -> Value:
    group = d.vary(32, 64)
    d.divisible(width, 2 * group)
    packed = d.input("packed", (*rows, width // 2), "torch.randint(0, 256, {shape}{dtype})", "uint8")
    scales = d.positive("in_scales", (*rows, width // group), 0.2, 0.1)
    note = f"A byte of {packed} holds two codes, the low half first, and each {group} codes share a scale."
    d.enter("unpacked_int4", "dequantisation of packed int4", note)
    codes = d.let("nibbles", f"torch.stack(({packed} & 15, {packed} >> 4), -1).flatten(-2)", (*rows, width))
    return d.let(
        "x", f"({codes}.float() - 8) * {scales}.repeat_interleave({group}, -1)", codes.shape, Trait.GROUP_SCALED
    )


def concatenated(d: Draft, rows: Shape, width: Size) -> Value:
    d.divisible(width, 2)
    first, second = (d.input(hint, (*rows, width // 2)) for hint in ("x", "context"))
    d.enter("concatenated", f"a concatenation of {first} and {second}")
    return d.let("joined", f"torch.cat(({first}, {second}), -1)", (*rows, width), dtype=d.dtype)


SOURCES: tuple[Source, ...] = (
    *[dense] * 9,
    embedding,
    embedding_bag,
    expert_mix,
    permuted_rows,
    dequantised_rows,
    dequantised_rows,
    unpacked_int4,
    concatenated,
)
