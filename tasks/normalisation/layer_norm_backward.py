import torch
import torch.nn as nn

num_tokens, hidden_size = 16384, 1280
FIXED_INPUTS = ["x", "mean", "rstd"]


class Model(nn.Module):
    """Backward pass of the layer norm at the start of a residual branch.

    mean and rstd are the mean and reciprocal standard deviation of each row of x, saved by the forward pass. Returns
    the gradient of x, to which the skip connection's gradient is added, and those of the weight and the bias.
    """

    def __init__(self, hidden_size):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(hidden_size) + 0.5)
        self.bias = nn.Parameter(torch.randn(hidden_size))

    def forward(self, grad_out, grad_skip, x, mean, rstd):
        grad_x, grad_weight, grad_bias = torch.ops.aten.native_layer_norm_backward(
            grad_out, x, self.weight.shape, mean, rstd, self.weight, self.bias, [True, True, True]
        )
        return grad_x + grad_skip, grad_weight, grad_bias


def get_inputs():
    x = torch.randn(num_tokens, hidden_size) * (torch.rand(num_tokens, 1) + 0.5) + torch.randn(num_tokens, 1)
    variance, mean = torch.var_mean(x, dim=1, correction=0, keepdim=True)
    return [torch.randn_like(x), torch.randn_like(x), x, mean, (variance + 1e-5).rsqrt()]


def get_init_inputs():
    return [hidden_size]
