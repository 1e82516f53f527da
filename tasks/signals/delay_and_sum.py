import math

import torch
import torch.nn as nn
import torch.nn.functional as F

num_angles, num_elements, image_rows, image_columns = 11, 128, 512, 384
num_samples = 4 * image_rows

FIXED_INPUTS = ["angles", "element_x", "pixel_x", "pixel_z"]


class Model(nn.Module):
    """Plane-wave ultrasound imaging: delay-and-sum beamforming, compounded over the transmit angles.

    `echoes` is (angles, elements, samples), and zero before its first sample and after its last. `angles` are in
    radians. The elements lie at `element_x` and depth zero, the image's columns at `pixel_x` and its rows at the
    positive depths `pixel_z`. All three rise, and their unit is the distance that sound goes in one sample. An echo
    from (x, z) reaches an element at sample z cos(angle) + x sin(angle) + its distance from the element, which is read
    by linear interpolation. It is weighted by a Hann aperture, centred on x, of width z / `f_number`. The result,
    (rows, columns), is the sum over angles and elements.
    """

    def __init__(self, f_number):
        super().__init__()
        self.f_number = f_number

    def forward(self, echoes, angles, element_x, pixel_x, pixel_z):
        z, aside = pixel_z[:, None], pixel_x - element_x[:, None, None]
        aperture = 0.5 + 0.5 * torch.cos(math.pi * (2 * self.f_number * aside / z).clamp(-1, 1))
        way_back = torch.hypot(aside, z)
        grid = way_back.new_zeros(*way_back.shape, 2)
        focused = torch.zeros_like(way_back)
        for shot, angle in zip(echoes, angles, strict=True):
            arrival = way_back + (z * angle.cos() + pixel_x * angle.sin())
            grid[..., 0] = (2 * arrival + 1) / shot.shape[1] - 1
            focused += F.grid_sample(shot[:, None, None], grid, align_corners=False)[:, 0]
        return (focused * aperture).sum(0)


def get_inputs():
    half_width = num_elements * (1.5 + 0.5 * torch.rand(1))
    return [
        torch.randn(num_angles, num_elements, num_samples),
        0.6 * torch.rand(num_angles) - 0.3,
        half_width * torch.linspace(-1, 1, num_elements),
        half_width * torch.linspace(-1, 1, image_columns) + torch.rand(1),
        num_samples * torch.linspace(0.04, 0.49, image_rows) + torch.rand(1),
    ]


def get_init_inputs():
    return [1.0]
