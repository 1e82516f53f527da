@torch.jit.script
def dots(source, to, a, b):
    return (a[source.long()] * b[to.long()]).sum(-1)


class ModelNew(torch.nn.Module):
    def forward(self, *inputs):
        return sign(dots(*inputs))
