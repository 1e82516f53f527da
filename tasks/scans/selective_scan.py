import torch
import torch.nn as nn
import torch.nn.functional as F

batch, seq_len, channels, state_size = 8, 1024, 4096, 16


class Model(nn.Module):
    """The gated selective state-space scan of a Mamba layer, on inputs of (batch, time, channels).

    Each channel has a state vector that starts at zero. With dt = softplus(delta + delta_bias), a step multiplies the
    state by exp(-dt * exp(log_rate)) and adds dt * x * to_state. The step's output is the new state's dot product
    with from_state, plus skip * x, all times silu(gate). to_state and from_state are (batch, time, state size).
    """

    def __init__(self, channels, state_size):
        super().__init__()
        self.log_rate = nn.Parameter(torch.rand(channels, state_size) * 3 - 1)
        self.delta_bias = nn.Parameter(torch.rand(channels) * 3 - 5)
        self.skip = nn.Parameter(torch.randn(channels) * 0.3)

    def forward(self, x, delta, gate, to_state, from_state):
        rate = -self.log_rate.exp()
        dt = F.softplus(delta + self.delta_bias).unsqueeze(-1)
        drive = dt * x.unsqueeze(-1)
        to_state, from_state = to_state.to(rate.dtype).unsqueeze(2), from_state.to(rate.dtype).unsqueeze(-1)
        state = rate.new_zeros(len(x), *rate.shape)
        outputs = []
        for t in range(x.shape[1]):
            state = torch.addcmul(drive[:, t] * to_state[:, t], state, (dt[:, t] * rate).exp())
            outputs.append(torch.bmm(state, from_state[:, t]))
        y = torch.stack(outputs, dim=1).squeeze(-1) + self.skip * x
        return (y * F.silu(gate.to(y.dtype))).to(x.dtype)


def get_inputs():
    widths = [channels, channels, channels, state_size, state_size]
    return [torch.randn(batch, seq_len, width, dtype=torch.bfloat16) for width in widths]


def get_init_inputs():
    return [channels, state_size]
