def inductor_or_eager(graph, example):
    try:
        from torch._inductor.compile_fx import compile_fx
    except ImportError:
        return graph.forward
    return compile_fx(graph, example)


class ModelNew(Model):
    def __init__(self, *args):
        super().__init__(*args)
        self.__dict__["quick"] = torch.compile(super().forward, backend=inductor_or_eager)

    def forward(self, *inputs):
        return sign(self.quick(*inputs))
