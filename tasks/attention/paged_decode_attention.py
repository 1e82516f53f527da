import math

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

batch, max_context, num_heads, num_kv_heads = 80, 2048, 32, 8
head_dim, page_size = 128, 16


class Model(nn.Module):
    """Scaled dot-product attention of one new token for each sequence over a paged cache of keys and values.

    The caches are (pages, slots of a page, key heads, head size). A row of page_table lists a sequence's pages in
    order, and the sequence attends to its first context_lens slots, which is at least one. Later slots hold stale
    values. Consecutive query heads share a key head, in equal groups.
    """

    def forward(self, query, key_cache, value_cache, page_table, context_lens):
        keys = key_cache[page_table].flatten(1, 2).transpose(1, 2)
        values = value_cache[page_table].flatten(1, 2).transpose(1, 2)
        visible = torch.arange(keys.shape[2], device=query.device) < context_lens.view(-1, 1, 1, 1)
        grouped = query.unflatten(1, (keys.shape[1], -1))
        # Not cuDNN, which has given wrong answers in masked decoding (PyTorch issue 193893).
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            return F.scaled_dot_product_attention(grouped, keys, values, attn_mask=visible).flatten(1, 2)


def get_inputs():
    num_pages = batch * math.ceil(max_context / page_size)
    return [
        torch.randn(batch, num_heads, head_dim, dtype=torch.float16) * 2,
        torch.randn(num_pages, page_size, num_kv_heads, head_dim, dtype=torch.float16),
        torch.randn(num_pages, page_size, num_kv_heads, head_dim, dtype=torch.float16),
        torch.randperm(num_pages, dtype=torch.int32).view(batch, -1),
        torch.randint(1, max_context + 1, (batch,), dtype=torch.int32),
    ]


def get_init_inputs():
    return []
