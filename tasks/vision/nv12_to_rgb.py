import torch
import torch.nn as nn

batch, height, width = 16, 1080, 1920


class Model(nn.Module):
    """Turns decoded video frames into a network's input: limited-range BT.709 NV12 to normalised planar RGB.

    `luma` is uint8 (batch, height, width), with even sides. `chroma` is uint8 (batch, height / 2, width / 2, 2): a U
    and a V for each two-by-two block of pixels. Any byte may occur. Colours are clamped to [0, 1], then standardised
    by channel. The result is float16 (batch, 3, height, width).
    """

    def __init__(self, mean, std):
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1))

    def forward(self, luma, chroma):
        y = (luma.float() - 16) / 219
        u, v = ((chroma.float() - 128) / 224).repeat_interleave(2, dim=1).repeat_interleave(2, dim=2).unbind(3)
        rgb = torch.stack([y + 1.5748 * v, y - 0.1873 * u - 0.4681 * v, y + 1.8556 * u], dim=1)
        return ((rgb.clamp(0, 1) - self.mean) / self.std).half()


def get_inputs():
    return [
        torch.randint(0, 256, (batch, height, width), dtype=torch.uint8),
        torch.randint(0, 256, (batch, height // 2, width // 2, 2), dtype=torch.uint8),
    ]


def get_init_inputs():
    return [(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)]
