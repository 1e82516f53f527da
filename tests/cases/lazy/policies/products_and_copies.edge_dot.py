class ModelNew(torch.nn.Module):
    """A matrix product is free only where the reference has one."""

    def forward(self, source, to, a, b):
        return sign(torch.bmm(a[source][:, None], b[to][:, :, None]).flatten())
