import torch
import torch.nn as nn
import torch.nn.functional as F

batch, num_frames, frame_length, hop = 64, 862, 1024, 256


class Model(nn.Module):
    """The last step of an inverse short-time Fourier transform: from frames (batch, frames, frame_length) to audio.

    Frames are weighted by a periodic Hann window and added up `hop` samples apart. The sum is divided by that of the
    squared windows, and half a frame is cut from each end, which leaves (batch, (frames - 1) * hop). The frame length
    is even and at least twice the hop, which need not divide it.
    """

    def __init__(self, frame_length, hop):
        super().__init__()
        self.hop = hop
        self.register_buffer("window", torch.hann_window(frame_length))

    def add_up(self, frames):
        _, count, length = frames.shape
        total = (count - 1) * self.hop + length
        audio = F.fold(frames.transpose(1, 2), (1, total), kernel_size=(1, length), stride=(1, self.hop))
        return audio[:, 0, 0, length // 2 : total - length // 2]

    def forward(self, frames):
        envelope = self.add_up(self.window.square().expand(1, frames.shape[1], -1))
        return self.add_up(frames * self.window) / envelope


def get_inputs():
    return [torch.randn(batch, num_frames, frame_length)]


def get_init_inputs():
    return [frame_length, hop]
