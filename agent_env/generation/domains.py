"""How steps follow one another in each domain of generated tasks."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from agent_env.generation.dims import Shape
from agent_env.generation.draft import DeadEnd, Draft, StepRule, Trait, Value, listed
from agent_env.generation.steps import attention, graphs, images, losses, optimisers, results, rows
from agent_env.generation.steps.products import PRODUCTS, linear, project
from agent_env.generation.steps.rows import NONLINEAR, NORMS, ROW_STEPS
from agent_env.generation.steps.scans import SCANS
from agent_env.generation.steps.sources import SOURCES, dense

GATES = (rows.activation, rows.learnt_activation, rows.input_gate)
MERGES = {"product": "{} * {}", "sum": "{} + {}"}


def _tokens(d: Draft) -> Shape:
    return (d.dim("num_tokens"),) if d.vary(True, True, False) else (d.dim("batch"), d.dim("seq_len"))


def _start(d: Draft, shape: Shape | None = None) -> Value:
    return d.vary(*SOURCES)(d, shape or _tokens(d), d.dim("hidden_size"))


def _chain(d: Draft, x: Value, *counts: int, steps: Sequence[StepRule] = ROW_STEPS) -> Value:
    for _ in range(d.vary(*counts)):
        x = d.apply(steps, x)
    return x


def _titled(d: Draft, write: Callable[[], Value]) -> tuple[Value, str]:
    """What was written, with its titles taken out as one phrase."""
    first = len(d.titles)
    value, titles = write(), d.titles[first:]
    del d.titles[first:]
    return value, listed(titles)


def _branches(d: Draft, x: Value, first: Sequence[StepRule], second: Sequence[StepRule]) -> Value:
    x = d.widened(x)
    d.outline.append("branch")
    left, one = _titled(d, lambda: d.apply(first, x))
    right, other = _titled(d, lambda: d.apply(second, x))
    if left.shape != right.shape:
        raise DeadEnd
    title, code = d.pick(MERGES)
    d.enter("merge", f"the {title} of two branches (one with {one}, the other with {other})")
    either = (left.traits | right.traits) & (Trait.POSITIVE | Trait.ACTIVATED | Trait.SATURATED)
    kept = (left.traits | right.traits) & (Trait.LINEAR | Trait.SHIFTED if title == "sum" else rows.ANY_SCALE)
    return d.let("merged", code.format(left.wide, right.wide), left.shape, either | kept)


def _around(d: Draft, x: Value, write: Callable[[Value], Value]) -> Value:
    """Sometimes with a skip connection, if the shape is kept."""
    if not d.vary(True, False, False):
        return write(x)
    first, start = len(d.titles), len(d.outline)
    inner = d.widened(write(x))
    if inner.shape != x.shape:
        return inner
    d.outline.insert(start, "block")
    d.outline.append("skip")
    d.titles[first:] = [f"a residual block (with {listed(d.titles[first:])})"]
    return d.let("block_out", f"{x} + {inner}", x.shape, (inner.traits | x.traits) & (Trait.LINEAR | Trait.SHIFTED))


def _tapped(d: Draft, x: Value) -> Value:
    """Sometimes returned too, as a norm's input is for the next residual."""
    if d.titles and x.name not in (each.name for each, _ in d.inputs) and d.vary(True, False, False, False):
        d.outline.append("tap")
        d.output(x, d.dtype)
    return x


def _end(d: Draft, x: Value, endings: Sequence[StepRule]) -> None:
    if not x.traits & (Trait.SATURATED | Trait.NORMALISED) and d.vary(*[False] * 7, True):
        x = d.widened(x)
        d.apply(results.STATISTICS, x)
        d.titles[-1] += " as a side result"
    if d.products and d.dtype != "float32":
        # After a product in 16 bits, rounding would decide too many ranks and packed codes.
        endings = [each for each in endings if each not in (results.router, results.quantise_range)]
    d.apply(endings, x)


def _rows(d: Draft) -> Value:
    x = _tapped(d, _chain(d, _start(d), 0, 1, 1))
    if d.vary(True, False, False, False):
        return _chain(d, _branches(d, x, NORMS, GATES), 0, 1)
    return _chain(d, d.apply((*NORMS, *NONLINEAR), x), 0, 1, 1, 2)


def _normalisation(d: Draft) -> None:
    x = _tapped(d, _chain(d, _start(d), 0, 1, 1, 2))
    _end(d, _around(d, x, lambda x: _chain(d, d.apply(NORMS, x), 1, 1, 2)), results.WHOLE)


def _matmul(d: Draft) -> None:
    def block(x: Value) -> Value:
        x = _chain(d, x, 0, 1, 1)
        return d.apply(PRODUCTS, x) if d.vary(*[True] * 7, False) else _branches(d, x, PRODUCTS, PRODUCTS + GATES)

    x = _chain(d, _tapped(d, _around(d, _start(d), block)), 1, 1, 2)
    _end(d, x, (*results.WHOLE, *results.WHOLE, *results.QUANTISED, *results.REDUCED, *results.WRITTEN))


def _scans(d: Draft) -> None:
    def block(x: Value) -> Value:
        x = _chain(d, x, 0, 0, 1)
        return _chain(d, x, 1, 1, 2, steps=SCANS) if d.vary(True, True, True, False) else _branches(d, x, SCANS, GATES)

    x = _around(d, _start(d, (d.dim("batch"), d.dim("seq_len"))), block)
    _end(d, _chain(d, x, 1, 1, 2), (*results.WHOLE, results.pool_sequence, results.quantise_rows))


def _attention(d: Draft) -> None:
    x = attention.attend(d)
    # With none of these it would be one call of scaled_dot_product_attention.
    is_plain = d.outline[-1] == "attention_softmax" and len(d.outline) <= 3
    x = _chain(d, x, *((1,) if is_plain else (0, 0, 1)), steps=(rows.input_gate, rows.rms_norm, rows.layer_norm))
    if d.vary(True, False, False, False):
        # An average over many keys is so small that a residual would hide it, unless it has been normalised.
        x = _chain(d, d.apply([linear], x), int(bool(x.traits & Trait.NORMALISED)), steps=[rows.residual])
    d.apply((*[results.plain] * 7, results.quantise_rows), x)


def _convolution(d: Draft) -> None:
    def block(x: Value) -> Value:
        x = d.apply(images.CONVOLUTIONS, _chain(d, x, 0, 0, 1, 2, steps=images.IMAGE_STEPS))
        x = _chain(d, x, 1, 2, steps=images.IMAGE_STEPS)
        return d.apply(images.CONVOLUTIONS, x) if d.vary(True, False, False, False) else x

    x, ending = _around(d, images.image(d), block), d.vary("image", "image", "image", "pooled", "tokens")
    if ending == "tokens":
        x = d.apply((rows.layer_norm, rows.rms_norm), d.apply([images.to_tokens], x))
    d.apply([images.global_pool if ending == "pooled" else results.plain], x)


def _images(d: Draft) -> None:
    x = _around(d, images.image(d), lambda x: _chain(d, x, 2, 3, 3, 4, steps=images.IMAGE_STEPS))
    d.apply((results.plain, results.plain, results.plain, images.global_pool), x)


def _losses(d: Draft) -> None:
    form = d.vary("logits", "head", "head", "features")
    if form == "features":
        loss = d.apply(losses.FEATURE_LOSSES, _chain(d, _start(d), 1, 2))
    else:
        if form == "logits":
            x = dense(d, _tokens(d), d.dim("num_classes"), "logits")
        else:
            x = _chain(d, dense(d, _tokens(d), d.dim("hidden_size")), 0, 1, 1, steps=(*NORMS, rows.activation))
            d.enter("head", "a linear head")
            x = project(d, x, d.dim("num_classes"), "head", "logits")
        x = _chain(d, x, *((1, 2) if form == "logits" else (0, 1, 2)), steps=losses.LOGIT_STEPS)
        loss = d.apply(losses.CLASS_LOSSES, replace(x, traits=Trait.NONE))
    losses.finish(d, loss)


def _graphs(d: Draft) -> None:
    graph, x = graphs.messages(d)
    on_edges = (rows.activation, rows.learnt_activation, rows.layer_norm, rows.rms_norm, rows.row_weights, rows.dropout)
    x = graphs.aggregate(d, graph, _chain(d, x, 0, 1, 1, 2, steps=on_edges))
    on_nodes = (rows.activation, rows.layer_norm, rows.rms_norm, rows.input_gate, rows.highway, rows.bias)
    d.apply((*[results.plain] * 4, results.unit_rows), _chain(d, x, 0, 1, 1, steps=on_nodes))


# With the share of the tasks that each gets.
DOMAINS: dict[str, tuple[Callable[[Draft], None], int]] = {
    "normalisation": (_normalisation, 10),
    "quantisation": (lambda d: _end(d, _rows(d), results.QUANTISED), 9),
    "reductions": (lambda d: _end(d, _rows(d), results.REDUCED), 9),
    "caches": (lambda d: _end(d, _rows(d), results.WRITTEN), 6),
    "matmul": (_matmul, 15),
    "attention": (_attention, 12),
    "convolution": (_convolution, 10),
    "vision": (_images, 4),
    "scans": (_scans, 9),
    "losses": (_losses, 6),
    "optimisers": (optimisers.optimise, 5),
    "graphs": (_graphs, 5),
}
