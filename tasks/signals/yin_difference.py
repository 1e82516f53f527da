import torch
import torch.nn as nn

batch, num_samples, window, max_lag = 96, 160000, 1024, 512


class Model(nn.Module):
    """The cumulative-mean-normalised difference function, whose dips give the pitch in the YIN tracker.

    `audio` is (batch, samples), and nowhere silent or constant. A frame has `window` + `max_lag` samples, and one
    starts every `hop` samples for as long as it fits. In a frame x, d(lag) is the sum of (x[t] - x[t + lag])^2 over the
    first `window` values of t. The result, (batch, frames, max_lag), holds d(lag) over the mean of d(1) to d(lag), for
    each lag from 1 to `max_lag`.
    """

    def __init__(self, window, max_lag, hop):
        super().__init__()
        self.window, self.max_lag, self.hop = window, max_lag, hop

    def forward(self, audio):
        window, max_lag = self.window, self.max_lag
        length = window + max_lag
        frames = audio.unfold(1, length, self.hop)
        spectrum = torch.fft.rfft(frames) * torch.fft.rfft(frames[..., :window], n=length).conj()
        correlation = torch.fft.irfft(spectrum, n=length)[..., : max_lag + 1]
        energy_change = (frames[..., window:].square() - frames[..., :max_lag].square()).cumsum(2)
        difference = 2 * (correlation[..., :1] - correlation[..., 1:]) + energy_change
        lags = torch.arange(1, max_lag + 1, device=audio.device)
        return difference * lags / difference.cumsum(2)


def get_inputs():
    period = max_lag * (0.1 + 0.7 * torch.rand(batch, 1))
    voiced = 2 * (torch.arange(num_samples) / period + torch.rand(batch, 1)).frac() - 1
    breath = (0.15 + 0.35 * torch.rand(batch, 1)) * torch.randn(batch, num_samples)
    return [0.3 * (voiced + breath)]


def get_init_inputs():
    return [window, max_lag, window // 4]
