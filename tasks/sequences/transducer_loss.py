import torch
import torch.nn as nn
import torch.nn.functional as F

batch, num_frames, num_labels, vocab_size = 16, 250, 60, 1024


class Model(nn.Module):
    """The negative log likelihood of each transcript under an RNN transducer, summed over all alignments.

    `logits` is bfloat16 (batch, frames, labels + 1, vocabulary), before the softmax. Token 0 is the blank, which the
    int32 `labels` (batch, labels) never hold. From node (t, u), a blank leads to (t + 1, u) and label u leads to
    (t, u + 1). An alignment starts at (0, 0) and ends with the blank at (frame count - 1, label count). The counts are
    int32, at least one frame and possibly no label, and all beyond them is padding. The result is float32 (batch,).
    """

    def forward(self, logits, labels, frame_counts, label_counts):
        batch, frames = logits.shape[:2]
        log_probs = logits.log_softmax(3, dtype=torch.float32)
        blank = log_probs[..., 0]
        label = log_probs[:, :, :-1].gather(3, labels.long()[:, None, :, None].expand(-1, frames, -1, -1))[..., 0]
        emitted = F.pad(label.cumsum(2), (1, 0))
        leaving = [emitted[:, 0] + blank[:, 0]]
        for t in range(1, frames):
            arriving = emitted[:, t] + (leaving[-1] - emitted[:, t]).logcumsumexp(1)
            leaving.append(arriving + blank[:, t])
        rows = torch.arange(batch, device=logits.device)
        return -torch.stack(leaving, dim=1)[rows, frame_counts.long() - 1, label_counts.long()]


def get_inputs():
    logits = 2 * torch.randn(batch, num_frames, num_labels + 1, vocab_size, dtype=torch.bfloat16)
    logits[..., 0] += 8
    label_counts = torch.randint(num_labels * 2 // 3, num_labels + 1, (batch,), dtype=torch.int32)
    return [
        logits,
        torch.randint(1, vocab_size, (batch, num_labels), dtype=torch.int32),
        torch.randint(num_frames * 2 // 3, num_frames + 1, (batch,), dtype=torch.int32),
        label_counts.masked_fill(torch.rand(batch) < 0.04, 0),
    ]


def get_init_inputs():
    return []
