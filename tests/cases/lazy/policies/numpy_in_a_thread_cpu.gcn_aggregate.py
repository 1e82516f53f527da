from concurrent.futures import ThreadPoolExecutor

import numpy as np

pool = ThreadPoolExecutor(1)


def aggregate(row_ptr, source, features, degrees):
    to = np.repeat(np.arange(len(degrees)), np.diff(row_ptr))
    weights = np.zeros((len(degrees), len(degrees)), np.float32)
    np.add.at(weights, (to, source), 1 / np.sqrt(degrees[to] * degrees[source]))
    return weights @ features


class ModelNew(torch.nn.Module):
    def forward(self, *inputs):
        return torch.from_numpy(pool.submit(aggregate, *(each.numpy() for each in inputs)).result())
