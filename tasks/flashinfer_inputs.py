"""How the inputs of FlashInfer's definitions are drawn. Pure.

Its workloads replay recorded page tables and offsets. Every call here needs new values, so they are drawn at the
workload's sizes instead. A definition says only in prose what they may be, so they are known by their names.
"""

from collections.abc import Collection, Mapping

OFFSETS = '''def random_offsets(count, total, least=1):
    """They ascend from 0 to total, in steps of at least `least` where there is room."""
    least = min(least, total // (count - 1))
    spare = total - least * (count - 1)
    cuts = torch.randint(0, spare + 1, (count,)).sort().values
    cuts[0], cuts[-1] = 0, spare
    return cuts + least * torch.arange(count)'''
# The axes at which each kind of offsets may end.
TOTALS = {"qo_indptr": ("total_q",), "kv_indptr": ("num_kv_indices", "total_kv"), "cu_seqlens": ("total_seq_len",)}
# The axes that each kind of index may point into. No two of these are equal.
DISTINCT = {
    "kv_indices": ("num_pages",),
    "block_table": ("num_pages",),
    "state_batch_indices": ("state_cache_size",),
    "initial_state_indices": ("pool_size",),
}
# For other integers: the least value, and the axes whose product is the largest.
RANGES = {
    "kv_last_page_len": ("page_size", ("page_size",)),
    "positions": ("0", ("max_seq_len",)),
    "sparse_indices": ("0", ("num_pages", "page_size")),
    "seq_lens": ("1", ("max_num_pages", "page_size")),
}
PROBABILITIES = ("probs", "top_p")
# For a definition with no workloads: each axis at the default size and at the small one.
ASSUMED = {"batch_size": (64, 3), "num_seqs": (8, 2), "max_num_pages": (32, 2), "max_seq_len": (8192, 64)}
ASSUMED |= {"num_qo_heads": (32, 4), "num_kv_heads": (8, 2), "pool_size": (128, 5), "state_cache_size": (128, 5)}
ASSUMED_TOKENS = (4096, 24)


def draw(name: str, dtype: str, shapes: Mapping[str, tuple[str, ...] | None], axes: Collection[str]) -> str:
    """As an expression. All else is drawn as FlashInfer's own benchmark draws it."""
    shape = shapes[name] or ()
    sizes, typed = f"({', '.join(shape)}{',' * (len(shape) == 1)})", f"dtype=torch.{dtype}"
    if "float" in dtype:
        if name in PROBABILITIES:
            return f"torch.randn({sizes}, {typed}).softmax(-1)" if name == "probs" else f"torch.rand({sizes}, {typed})"
        is_narrow = dtype.startswith(("float8", "float4"))
        return f"torch.randn({sizes}).clamp(-2, 2).to(torch.{dtype})" if is_narrow else f"torch.randn({sizes}, {typed})"
    if len(shape) == 1 and (total := _first_of(TOTALS.get(name, ()), axes)):
        offsets = f"random_offsets({shape[0]}, {total})"
        if name == "kv_indptr" and "qo_indptr" in shapes and "total_q" in axes:
            # Under a causal mask a sequence needs as many keys as queries.
            longer = f"qo_indptr + random_offsets({shape[0]}, {total} - total_q, 0)"
            offsets = f"({longer} if {total} >= total_q else (qo_indptr.long() * {total} + total_q - 1) // total_q)"
        return f"{offsets}.to(torch.{dtype})"
    if shape and (count := _first_of(DISTINCT.get(name, ()), axes)):
        wanted = " * ".join(shape)
        return f"(torch.randperm(max({count}, {wanted}), {typed})[: {wanted}] % {count}).view({sizes})"
    if name in RANGES and set(RANGES[name][1]) <= set(axes):
        least, factors = RANGES[name]
        end = " * ".join(factors) + " + 1" * (least != "0")
        return f"torch.randint({f'{least} // 2 + 1' if least in axes else least}, {end}, {sizes}, {typed})"
    if name == "topk_ids" and len(shape) == 2 and (count := _first_of(("num_experts", "num_local_experts"), axes)):
        return f"torch.rand({shape[0]}, {count}).argsort()[:, :{shape[1]}].to(torch.{dtype}).contiguous()"
    low, high = {"bool": (0, 2), "int8": (-128, 128)}.get(dtype, (1, 64) if name == "top_k" else (-1024, 1024))
    return f"torch.randint({low}, {high}, {sizes}, {typed})"


def is_fixed(name: str, shape: tuple[str, ...] | None) -> bool:
    return shape is not None and name in PROBABILITIES


def assumed_axes(names: Collection[str], constants: Mapping[str, int], small: bool) -> dict[str, int]:
    tokens, batch = ASSUMED_TOKENS[small], ASSUMED["num_seqs" if "total_q" in names else "batch_size"][small]
    # A decode step has a history for each sequence, and a prefill shares its tokens among them.
    pages = -(-tokens * (2 if "total_q" in names else batch // 2 + 1) // constants.get("page_size", 1)) + batch
    known = {name: values[small] for name, values in ASSUMED.items()}
    known |= {"batch_size": batch, "len_indptr": batch + 1, "len_cu_seqlens": known["num_seqs"] + 1}
    known |= {"num_kv_indices": pages, "num_pages": 2 * pages}
    if {"batch_size", "seq_len"} <= set(names):
        known["seq_len"] = 4  # a few speculated tokens
    elif list(names) == ["batch_size"] and "hidden_size" in constants:
        known["batch_size"] = tokens
    return {name: known.get(name, tokens) for name in names}


def assumed_scalar(name: str, dtype: str, constants: Mapping[str, int]) -> int | float:
    if "float" not in dtype:
        return 0
    heads = [size for axis, size in constants.items() if axis.startswith(("head_dim", "head_size", "qk_dim"))]
    return float(heads[0] ** -0.5) if name in ("sm_scale", "scale") and heads else 1.0


def _first_of(names: Collection[str], axes: Collection[str]) -> str | None:
    return next((name for name in names if name in axes), None)
