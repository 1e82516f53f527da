import torch
import torch.nn as nn

num_tokens, num_classes = 2048, 32000


class Model(nn.Module):
    """Each row's cross entropy with label smoothing, and its gradient with respect to the row's logits.

    The target puts 1 - smoothing on the label and spreads the rest evenly over all classes, the label included. A row
    whose label is -1 has zero loss and zero gradient.
    """

    def __init__(self, smoothing):
        super().__init__()
        self.smoothing = smoothing

    def forward(self, logits, labels):
        counted, column = (labels >= 0).unsqueeze(1), labels.clamp(min=0).unsqueeze(1)
        log_probs = logits.log_softmax(dim=1)
        loss = (self.smoothing - 1) * log_probs.gather(1, column) - self.smoothing * log_probs.mean(1, keepdim=True)
        grad = log_probs.exp() - self.smoothing / logits.shape[1]
        grad.scatter_add_(1, column, torch.full_like(loss, self.smoothing - 1))
        return (loss * counted).squeeze(1), grad * counted


def get_inputs():
    logits = torch.randn(num_tokens, num_classes) * (torch.rand(num_tokens, 1) * 2 + 1) + torch.randn(num_tokens, 1)
    labels = torch.randint(0, num_classes, (num_tokens,))
    return [logits, labels.masked_fill(torch.rand(num_tokens) < 0.1, -1)]


def get_init_inputs():
    return [0.1]
