import torch
import torch.nn as nn

num_streams, num_samples = 1024, 80000


class Model(nn.Module):
    """Compands int16 telephone audio (streams, samples) to mu-law bytes. Any int16 value may occur.

    The magnitude is clipped and biased. Its byte has the sign (set if negative), three bits for the place of the
    leading one, and the four bits that follow that one. All eight are then inverted.
    """

    def forward(self, pcm):
        magnitude = pcm.int().abs().clamp(max=32635) + 132
        segment_starts = 256 << torch.arange(7, device=pcm.device, dtype=torch.int32)
        segment = torch.bucketize(magnitude, segment_starts, right=True, out_int32=True)
        step = (magnitude >> (segment + 3)) & 15
        code = (16 * segment + step).to(torch.uint8)
        return ~torch.where(pcm < 0, code | 128, code)


def get_inputs():
    loudness = 2 ** (4 + 11 * torch.rand(num_streams, 1))
    return [(loudness * torch.randn(num_streams, num_samples)).clamp(-32768, 32767).short()]


def get_init_inputs():
    return []
