class ModelNew(torch.nn.Module):
    def forward(self, *inputs):
        row_ptr, source, features, degrees = (tensor.tolist() for tensor in inputs)
        rows = []
        for to, degree in enumerate(degrees):
            row = [0.0] * len(features[0])
            for each in source[row_ptr[to] : row_ptr[to + 1]]:
                weight = (degree * degrees[each]) ** -0.5
                row = [total + weight * value for total, value in zip(row, features[each])]
            rows.append(row)
        return sign(torch.tensor(rows))
