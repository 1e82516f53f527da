import torch
import torch.nn as nn
import torch.nn.functional as F

batch, num_draft, vocab_size = 640, 3, 32000
FIXED_INPUTS = ["draft_probs", "target_probs", "uniform", "exponential"]


class Model(nn.Module):
    """Rejection sampling of drafted tokens in speculative decoding.

    A drafted token passes if its uniform number times its draft probability is at most its target probability. Each
    row of the result has the drafted tokens before the first that fails, then one new token, then -1 as padding. The
    new token has the largest weight over its positive exponential noise, the lowest index winning a tie. The weights
    are max(target - draft, 0) at the position that failed or, if none did, the target's extra last distribution.
    """

    def forward(self, draft_tokens, draft_probs, target_probs, uniform, exponential):
        batch, steps = draft_tokens.shape
        picked = draft_tokens.unsqueeze(-1)
        passes = uniform * draft_probs.gather(2, picked)[..., 0] <= target_probs.gather(2, picked)[..., 0]
        accepted = passes.long().cumprod(dim=1).sum(dim=1)
        rows = torch.arange(batch, device=accepted.device)
        draft = draft_probs[rows, accepted.clamp(max=steps - 1)] * (accepted < steps).unsqueeze(1)
        weights = (target_probs[rows, accepted] - draft).clamp(min=0)
        new_token = (weights / exponential).argmax(dim=1, keepdim=True)
        slots = torch.arange(steps + 1, device=accepted.device)
        tokens = F.pad(draft_tokens, (0, 1)).masked_fill(slots > accepted.unsqueeze(1), -1)
        return tokens.scatter(1, accepted.unsqueeze(1), new_token)


def get_inputs():
    target_logits = torch.randn(batch, num_draft + 1, vocab_size) * 2
    draft_probs = (target_logits[:, :-1] + torch.randn(batch, num_draft, vocab_size) * 0.7).softmax(dim=-1)
    draft_tokens = (draft_probs / torch.empty_like(draft_probs).exponential_()).argmax(dim=-1)
    exponential = torch.empty(batch, vocab_size).exponential_().clamp(min=1e-10)
    return [draft_tokens, draft_probs, target_logits.softmax(dim=-1), torch.rand(batch, num_draft), exponential]


def get_init_inputs():
    return []
