import torch
import torch.nn as nn
import torch.nn.functional as F

batch, embed_dim = 8192, 768
FIXED_INPUTS = ["images", "texts"]


class Model(nn.Module):
    """Pairwise sigmoid loss between unit-length image and text embeddings, with its gradient.

    A pair's logit is scale * dot product + bias. An image should match the text in its own row and no other, and its
    loss is the binary cross entropy summed over all texts. Returns each image's loss in float32, and that loss's
    gradient with respect to the image's embedding.
    """

    def __init__(self, scale, bias):
        super().__init__()
        self.scale, self.bias = scale, bias

    def forward(self, images, texts):
        logits = (images @ texts.T).float() * self.scale + self.bias
        loss = F.softplus(logits).sum(dim=1) - logits.diagonal()
        slopes = logits.sigmoid()
        slopes.diagonal().sub_(1)
        return loss, (slopes.to(texts.dtype) @ texts) * self.scale


def get_inputs():
    # Pairs on one topic are hard negatives for each other.
    num_topics = batch // 12
    topics = torch.randn(num_topics, embed_dim)[torch.randint(0, num_topics, (batch,))]
    meaning = topics + torch.randn(batch, embed_dim) * 0.7
    return [F.normalize(meaning + torch.randn(batch, embed_dim) * 0.8, dim=1).half() for _ in range(2)]


def get_init_inputs():
    return [16.0, -9.0]
