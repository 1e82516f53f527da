import math

import torch
import torch.nn as nn
import torch.nn.functional as F

batch, num_samples, fft_length, hop = 128, 480000, 400, 160


class Model(nn.Module):
    """The front end of a speech recogniser: from audio (batch, samples) to log-mel features (batch, bands, frames).

    Frames of even length are centred on every `hop`-th sample, with the audio reflected at its ends, and weighted by a
    periodic Hann window. Their power spectra go through triangular filters of height one, whose corners are evenly
    spaced on the HTK mel scale from zero to half the sample rate. The result is the natural logarithm of each band's
    energy plus `offset`.
    """

    def __init__(self, fft_length, hop, num_bands, sample_rate, offset):
        super().__init__()
        self.fft_length, self.hop, self.offset = fft_length, hop, offset
        mels = torch.linspace(0, math.log1p(sample_rate / 2 / 700), num_bands + 2, dtype=torch.float64)
        corners = 700 * mels.expm1()[:, None]
        hertz = torch.linspace(0, sample_rate / 2, fft_length // 2 + 1, dtype=torch.float64)
        rising = (hertz - corners[:-2]) / (corners[1:-1] - corners[:-2])
        falling = (corners[2:] - hertz) / (corners[2:] - corners[1:-1])
        self.register_buffer("filters", torch.minimum(rising, falling).clamp(min=0).float())
        self.register_buffer("window", torch.hann_window(fft_length))

    def forward(self, audio):
        padded = F.pad(audio, (self.fft_length // 2,) * 2, mode="reflect")
        spectrum = torch.fft.rfft(padded.unfold(1, self.fft_length, self.hop) * self.window)
        power = spectrum.real.square() + spectrum.imag.square()
        return torch.log(power @ self.filters.t() + self.offset).transpose(1, 2).contiguous()


def get_inputs():
    noise = torch.randn(batch, num_samples + 1)
    tilted = noise[:, 1:] + (1.4 * torch.rand(batch, 1) - 0.7) * noise[:, :-1]
    syllables = 1.1 + torch.sin(torch.arange(num_samples) * (0.001 + 0.002 * torch.rand(batch, 1)))
    return [0.05 * syllables * tilted]


def get_init_inputs():
    return [fft_length, hop, 80, 16000, 1e-4]
