import torch
import torch.nn as nn
import torch.nn.functional as F

num_anchors, num_classes = 1000000, 80


class Model(nn.Module):
    """Sigmoid focal loss of each anchor of a dense detector, summed over the classes.

    A label is a class's index, or the number of classes for background, or -1 for an anchor whose loss is zero. With
    p the probability given to the true answer for a class, its term is -(1 - p) ** gamma * log(p), weighted by alpha
    for the labelled class and by 1 - alpha for the others.
    """

    def __init__(self, alpha, gamma):
        super().__init__()
        self.alpha, self.gamma = alpha, gamma

    def forward(self, logits, labels):
        positive = labels.unsqueeze(1) == torch.arange(logits.shape[1], device=logits.device)
        margin = torch.where(positive, logits, -logits)
        terms = -F.logsigmoid(margin) * torch.sigmoid(-margin) ** self.gamma
        loss = (terms * torch.where(positive, self.alpha, 1 - self.alpha)).sum(dim=1)
        return loss.masked_fill(labels < 0, 0.0)


def get_inputs():
    kind = torch.rand(num_anchors)
    labels = torch.randint(0, num_classes, (num_anchors,)).masked_fill(kind > 0.2, num_classes)
    return [torch.randn(num_anchors, num_classes) * 2 - 2, labels.masked_fill(kind > 0.95, -1)]


def get_init_inputs():
    return [0.25, 2.0]
