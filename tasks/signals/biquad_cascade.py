import torch
import torch.nn as nn

num_channels, block_length, num_sections = 65536, 480, 4

FIXED_INPUTS = ["coefficients"]


class Model(nn.Module):
    """One block of a streaming equaliser: each channel goes through its own chain of stable second-order filters.

    `audio` is (channels, samples). `coefficients` is (channels, sections, 5), as b0, b1, b2, a1, a2 of
    y[t] = b0 x[t] + b1 x[t - 1] + b2 x[t - 2] - a1 y[t - 1] - a2 y[t - 2]. `history` is (channels, sections + 1, 2):
    the two samples before the block, the older first, of the input and then of each section's output. Returns the last
    section's output and the history for the next block.
    """

    def forward(self, audio, coefficients, history):
        past = history.permute(1, 2, 0)
        signal = torch.cat([past[0], audio.t()])
        next_history = [signal[-2:].clone()]
        for section, (b0, b1, b2, a1, a2) in enumerate(coefficients.permute(1, 2, 0).contiguous()):
            signal = torch.cat([past[section + 1], b0 * signal[2:] + b1 * signal[1:-1] + b2 * signal[:-2]])
            samples = signal.unbind()
            for t in range(2, len(samples)):
                samples[t].addcmul_(a1, samples[t - 1], value=-1).addcmul_(a2, samples[t - 2], value=-1)
            next_history.append(signal[-2:].clone())
        return signal[2:].t().contiguous(), torch.stack(next_history).permute(2, 0, 1).contiguous()


def get_inputs():
    frequency, quality, boost = torch.rand(3, num_channels, num_sections)
    frequency, gain = 0.25 + 2.6 * frequency, 2 ** (1.2 * boost - 0.6)
    bandwidth, middle = frequency.sin() / (1 + 7 * quality), -2 * frequency.cos()
    peaking = torch.stack([1 + bandwidth * gain, middle, 1 - bandwidth * gain, middle, 1 - bandwidth / gain], dim=2)
    history = torch.randn(num_channels, 1, 2) + 0.2 * torch.randn(num_channels, num_sections + 1, 2)
    return [torch.randn(num_channels, block_length), peaking / (1 + bandwidth / gain)[:, :, None], history]


def get_init_inputs():
    return []
