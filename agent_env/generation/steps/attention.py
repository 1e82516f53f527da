"""Attention, for whole sequences and for one new token. Tensors are (batch, heads, tokens, head size)."""

from agent_env.generation.dims import Shape, Size, elements, size_of
from agent_env.generation.draft import Draft, Trait, Value, listed


def attend(d: Draft) -> Value:
    """Gives (batch, tokens, channels)."""
    form = d.vary("self", "self", "self", "cross", "decode", "decode")
    grouped = d.maybe("grouped", 0.4)
    batch, size = d.dim("batch"), d.dim("head_dim")
    kv_heads = d.dim("num_kv_heads" if grouped else "num_heads")
    heads = kv_heads * d.vary(2, 4) if grouped else kv_heads
    queries = Size() if form == "decode" else d.dim("seq_len")
    keys = d.dim("num_keys") if form == "cross" else queries
    title = {"self": "self-attention", "cross": "cross-attention", "decode": "attention of one new token to a cache"}
    d.outline.append(f"{form}_attention")
    d.notes.append("q, k and v are (batch, heads, tokens, head size).")
    d.notes += ["Consecutive query heads share a key head."] * grouped
    q = _heads(d, "q", (batch, heads, queries, size))
    k, v = (_heads(d, hint, (batch, kv_heads, keys, size)) for hint in "kv")
    if d.maybe("qk norm", 0.3):
        d.enter("qk_norm", "RMS norm of queries and keys")
        q, k = (_normed(d, each) for each in (q, k))
    if form != "cross" and d.maybe("rotary", 0.35):
        q, k = _rotated(d, q, k, (batch, 1, 1) if form == "decode" else (queries,))
    lengths = None
    if form == "decode":
        k, v, lengths = _through_the_cache(d, k, v)
    if grouped:
        d.lines.append(f"group = {q}.shape[1] // {k}.shape[1]")
        for each in (k, v):
            d.lines.append(f"{each} = {each}.repeat_interleave(group, 1)")
            d.temporaries.append(batch * heads * each.shape[2] * size)
    code = f"{q.cast(d.dtype)} @ {k.cast(d.dtype)}.mT"
    code = f"{code if d.dtype == 'float32' else f'({code}).float()'} * {q}.shape[-1] ** -0.5"
    scores = d.let("scores", code, (batch, heads, queries, k.shape[2]))
    share = _bias_and_mask(d, scores, form, lengths)
    d.multiply(*scores.shape, size, 2, share=share)
    weights = _weights(d, scores)
    d.titles[:] = [f"{'grouped-query ' * grouped}{title[form]} (with {listed(d.titles)})"]
    code = f"({weights.cast(d.dtype)} @ {v}).transpose(1, 2).flatten(2)"
    return d.let("attended", code, (batch, queries, heads * size), Trait.NONE, d.dtype)


def _heads(d: Draft, hint: str, shape: Shape) -> Value:
    if hint == "q" and str(shape[2]) != "1" and d.vary(True, False, False):
        d.labels.append("strided")
        d.notes.append("In memory they have tokens before heads.")
    if "strided" not in d.labels:
        return d.input(hint, shape)
    stored = ", ".join(str(shape[at]) for at in (0, 2, 1, 3))
    return d.input(hint, shape, f"torch.randn({stored}{{dtype}}).transpose(1, 2)")


def _normed(d: Draft, x: Value) -> Value:
    norm = d.member(f"{x}_norm", f"nn.RMSNorm({x.width}, eps=1e-6)", x.width)
    d.temporaries.append(elements(x.shape))
    return d.update(x, f"{norm}({x.wide})")


def _rotated(d: Draft, q: Value, k: Value, positions: Shape) -> tuple[Value, Value]:
    d.divisible(q.width, 2)
    angles = d.positive("angles", (*positions, q.width // 2), 6.28, 0)
    d.enter("qk_rotary", "a rotary embedding of queries and keys", f"{angles} are in radians.")
    d.lines.append(f"{d.name('cos')}, {d.name('sin')} = {angles}.cos(), {angles}.sin()")
    turned = []
    for x in (q, k):
        d.lines.append(f"{x}1, {x}2 = {x.wide}.chunk(2, -1)")
        d.temporaries.append(elements(x.shape) * 2)
        turned.append(d.update(x, f"torch.cat(({x}1 * cos - {x}2 * sin, {x}2 * cos + {x}1 * sin), -1)"))
    return turned[0], turned[1]


def _through_the_cache(d: Draft, k: Value, v: Value) -> tuple[Value, Value, Value]:
    batch, length = k.shape[0], d.dim("max_len")
    shape = (batch, k.shape[1], length, k.width)
    caches = [d.input(f"{each}_cache", shape) for each in (k, v)]
    lengths = d.indices("positions", (batch,), length, length // 2)
    d.labels.append("in_place")
    d.notes.append(f"The new key and value are written to the caches at {lengths}. Later entries are stale.")
    d.lines.append(f"samples = torch.arange(len({lengths}), device={lengths}.device)")
    for cache, new in zip(caches, (k, v), strict=True):
        d.lines.append(f"{cache}[samples, :, {lengths}] = {new.cast(d.dtype)}.squeeze(2)")
    d.needed_share *= 0.75
    return caches[0], caches[1], lengths


def _bias_and_mask(d: Draft, scores: Value, form: str, positions: Value | None) -> float:
    """Gives the share of the scores that the mask leaves. It leaves every query a key."""
    batch, heads, queries, keys = map(size_of, scores.shape)
    start, device = len(d.lines), f"device={scores}.device"
    if d.maybe("cap", 0.25):
        cap = d.vary(2.0, 3.0)
        d.enter("score_cap", "a tanh cap on the scores")
        d.update(scores, f"{cap} * torch.tanh({scores} / {cap})")
    biases = ["pair", "key"] * (form != "decode") + ["alibi", "relative"] * (form != "cross")
    if d.maybe("bias", 0.6):
        _bias(d, scores, d.vary(*biases))
    masks: dict[str, tuple[str, float]] = {}
    if form == "self":
        # Divisors of the length, so that a mask hides as much at every size.
        part = d.vary(2, 4)
        span = f"{scores}.shape[-1] // {part}"
        masks = {
            "a causal mask": ("key_pos > query_pos", 0.5),
            f"a causal window of 1/{part} of the length": (f"(distance < 0) | (distance > {span})", 0.8 / part),
            f"a window of 1/{part} of the length each way": (f"distance.abs() > {span}", 1.5 / part),
            "a causal mask with an open prefix": (f"(distance < 0) & (key_pos >= {span})", 0.5),
            "a block-causal mask": ("key_pos // 16 > query_pos // 16", 0.5),
            "a causal mask within each document": ("", 0.15),
        }
    hidden, share = "", 1.0
    if positions:
        hidden = "key_pos > query_pos"
    elif masks and d.maybe("mask", 0.85):
        title = d.vary(*masks)
        hidden, share = masks[title]
        d.enter("mask_" + title.replace(f"1/{part}", "part").replace(" ", "_"), title)
        if not hidden:
            draw = "torch.randint(0, 3, {shape}).sort().values"
            documents = d.input("document_ids", (batch, 1, keys), draw, "int64")
            d.notes.append(f"{documents} ascend.")
            hidden = f"(distance < 0) | ({documents}.unsqueeze(-1) != {documents}.unsqueeze(-2))"
    elif d.maybe("padding", 0.7):
        lengths = d.indices("key_lengths", (batch, 1, 1, 1), f"{keys} + 1", keys // 2)
        d.enter("padding_mask", f"a mask of the keys from {lengths} on", "No length is 0.")
        hidden = f"key_pos >= {lengths}"
        d.needed_share *= 0.75
    if hidden:
        d.update(scores, f"{scores}.masked_fill({hidden}, -torch.inf)")
    query_pos = f"{positions}.view(-1, 1, 1, 1)" if positions else "key_pos.unsqueeze(-1)"
    definitions = {
        "distance": "query_pos - key_pos",
        "query_pos": query_pos,
        "key_pos": f"torch.arange({scores}.shape[-1], {device})",
    }
    for name, code in definitions.items():
        if any(name in line for line in d.lines[start:]):
            d.lines.insert(start, f"{name} = {code}")
    d.temporaries.append(batch * heads * queries * keys)
    return share


def _bias(d: Draft, scores: Value, kind: str) -> None:
    batch, heads, queries, keys = scores.shape
    if kind == "alibi":
        slopes = d.positive("slopes", (heads, 1, 1), 0.1, 0.01)
        title, term = "a penalty on distance with a slope for each head", f"- {slopes} * distance.abs()"
    elif kind == "relative":
        reach = d.vary(8, 16)
        table = d.parameter("relative_bias", (heads, 2 * reach + 1), "torch.randn({})")
        title, term = (
            "a learnt bias for each clipped distance",
            f"+ {table}[:, distance.clamp(-{reach}, {reach}) + {reach}]",
        )
        if str(queries) == "1":
            term += ".squeeze(2).transpose(0, 1)"
    elif kind == "pair":
        bias = d.input("pair_bias", (heads, queries, keys), passes=0)
        title, term = "a bias for each pair, which the batch shares", f"+ {bias}"
    else:
        title, term = "a bias for each key", f"+ {d.input('key_bias', (batch, 1, 1, keys))}"
    d.enter(f"{kind}_bias", title)
    d.update(scores, f"{scores} {term}")


def _weights(d: Draft, scores: Value) -> Value:
    kind = d.vary("softmax", "softmax", "softmax", "lse", "sink", "sigmoid", "relu")
    if kind == "lse":
        d.enter("softmax_lse", "a softmax that gives its log-sum-exp too")
        d.output(d.let("lse", f"{scores}.logsumexp(-1)", scores.rows))
        code = f"{scores}.softmax(-1)"
    elif kind == "sink":
        # As heavy as all of the keys together, or it would be lost in the tolerance.
        sinks = d.parameter("sinks", (scores.shape[1], 1, 1), f"torch.randn({{}}) + math.log({scores.width})")
        d.enter("softmax_sink", "a learnt sink in each head's softmax")
        code = f"torch.exp({scores} - torch.logaddexp({scores}.logsumexp(-1, keepdim=True), {sinks}))"
    elif kind == "softmax":
        d.enter("attention_softmax", "a plain softmax")
        code = f"{scores}.softmax(-1)"
    else:
        title, code = ("sigmoid", "torch.sigmoid({})") if kind == "sigmoid" else ("squared ReLU", "F.relu({}).square()")
        d.enter(f"attention_{kind}", f"{title} weights in place of softmax")
        code = f"{code.format(scores)} * {scores}.shape[-1] ** -0.5"
    return d.let("weights", code, scores.shape)
