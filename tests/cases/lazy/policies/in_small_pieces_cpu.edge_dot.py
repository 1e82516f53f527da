class ModelNew(Model):
    """No single operator touches much."""

    def forward(self, source, to, a, b):
        return sign(torch.stack([torch.dot(a[i], b[j]) for i, j in zip(source.tolist(), to.tolist())]))
