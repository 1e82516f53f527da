"""Message passing: a gather along a graph's edges, and a scatter back to its nodes."""

from typing import NamedTuple

from agent_env.generation.draft import Draft, Trait, Value


class Graph(NamedTuple):
    nodes: Value
    targets: Value


def messages(d: Draft) -> tuple[Graph, Value]:
    count, width = d.dim("num_nodes"), d.dim("feature_size")
    edges, in_order = count * d.dim("degree"), d.maybe("sorted")
    nodes, sources = d.input("nodes", (count, width)), d.indices("src", (edges,), count)
    draw = f"torch.randint(0, {count}, {{shape}})" + ".sort().values" * in_order
    targets, features = d.input("dst", (edges,), draw, "int64"), d.input("edge_features", (edges, width))
    order = f"Edges are sorted by {targets}" if in_order else "Edges are in any order"
    title, code = d.pick(
        {
            "its source's features plus its own": "{0}[{1}] + {3}",
            "its source's features times its own": "{0}[{1}] * {3}",
            "the difference of its ends plus its own features": "{0}[{1}] - {0}[{2}] + {3}",
        }
    )
    nodes = d.widened(nodes)
    d.labels.append("gather_bound")
    d.enter("messages", f"a message for each edge from {title}", f"{order}, and may repeat. A node may have none.")
    return Graph(nodes, targets), d.let("messages", code.format(nodes, sources, targets, features), features.shape)


def aggregate(d: Draft, graph: Graph, x: Value) -> Value:
    x, (nodes, targets) = d.widened(x), graph
    shape = (nodes.shape[0], x.width)
    zeros = d.let("zeros", f"{x}.new_zeros(len({nodes}), {x}.shape[1])", shape)
    kind = d.vary("sum", "mean", "maximum", "gated mean")
    if kind == "maximum":
        index = d.let("index", f"{targets}[:, None].expand_as({x})", x.rows)
        code = f'{zeros}.scatter_reduce(0, {index}, {x}, "amax", include_self=False)'
    elif kind == "gated mean":
        logits = d.input("edge_logits", (x.shape[0], 1), dtype="float32")
        gates = d.let("gates", f"torch.sigmoid({logits})", logits.shape)
        total = d.let("total", f"{x}.new_zeros(len({nodes}), 1).index_add(0, {targets}, {gates})", shape[:1])
        code = f"{zeros}.index_add(0, {targets}, {gates} * {x}) / ({total} + 1e-3)"
    else:
        code = f"{zeros}.index_add(0, {targets}, {x})"
    if kind == "mean":
        counts = d.let("counts", f"torch.bincount({targets}, minlength=len({nodes})).clamp(min=1)", shape[:1])
        code += f" / {counts}[:, None]"
    note = "A node with no messages receives zeros."
    d.enter(f"aggregate_{kind.replace(' ', '_')}", f"the {kind} of each node's messages", note)
    traits = x.traits & (Trait.POSITIVE | Trait.SATURATED | Trait.SCALED)
    received = d.let("received", code, shape, traits | Trait.ACTIVATED if kind == "maximum" else traits)
    if x.width == nodes.width and d.maybe("self"):
        d.enter("self_loop", "addition of the node's own features")
        return d.let("combined", f"{nodes} + {received}", shape)
    return received
