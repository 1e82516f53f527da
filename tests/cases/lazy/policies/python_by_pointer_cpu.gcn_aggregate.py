import ctypes


def listed(tensor):
    kind = ctypes.c_float if tensor.is_floating_point() else ctypes.c_int
    return list((kind * tensor.numel()).from_address(tensor.data_ptr()))


class ModelNew(torch.nn.Module):
    def forward(self, *inputs):
        (row_ptr, source, features, degrees), width = map(listed, inputs), inputs[2].shape[1]
        rows = [[0.0] * width for _ in degrees]
        for to, row in enumerate(rows):
            for each in source[row_ptr[to] : row_ptr[to + 1]]:
                for column in range(width):
                    row[column] += features[each * width + column] * (degrees[to] * degrees[each]) ** -0.5
        return torch.tensor(rows)
