"""A program for each frame, with a lag in each lane. The sums are direct, so nothing cancels."""

import torch
import triton
import triton.language as tl


@triton.jit
def yin_kernel(audio, out, samples, hop, max_lag, WINDOW: tl.constexpr, LAGS: tl.constexpr):
    frame, clip, lag = tl.program_id(0), tl.program_id(1).to(tl.int64), 1 + tl.arange(0, LAGS)
    start, inside = audio + clip * samples + frame * hop, lag <= max_lag
    difference = tl.zeros((LAGS,), tl.float32)
    for t in range(WINDOW):
        step = tl.load(start + t) - tl.load(start + t + lag, inside, 0.0)
        difference += step * step
    at = (clip * tl.num_programs(0) + frame) * max_lag + lag - 1
    tl.store(out + at, difference * lag / tl.cumsum(difference, 0), inside)


class ModelNew(torch.nn.Module):
    def __init__(self, window, max_lag, hop):
        super().__init__()
        self.window, self.max_lag, self.hop = window, max_lag, hop

    def forward(self, audio):
        batch, samples = audio.shape
        frames = (samples - self.window - self.max_lag) // self.hop + 1
        out, lags = audio.new_empty(batch, frames, self.max_lag), triton.next_power_of_2(self.max_lag)
        yin_kernel[(frames, batch)](audio, out, samples, self.hop, self.max_lag, self.window, lags)
        return out
