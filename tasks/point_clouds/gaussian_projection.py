import torch
import torch.nn as nn
import torch.nn.functional as F

num_cameras, num_gaussians = 4, 2097152

FIXED_INPUTS = ["means", "scales", "views"]


class Model(nn.Module):
    """Projects 3D Gaussians for splatting: for each camera and Gaussian, the centre in pixels, the conic and the depth.

    A Gaussian has the positive standard deviations in scales, along axes turned by a quaternion (w, x, y, z) of any
    length. A view is a rigid transform [R | t] into a pinhole camera that looks along z. The covariance goes through
    the projection's Jacobian at the mean, and gets blur added to its diagonal. The conic is the xx, xy and yy of its
    inverse. A Gaussian whose depth is under near gets zeros.
    """

    def __init__(self, focal, near, blur):
        super().__init__()
        self.focal, self.near, self.blur = focal, near, blur

    def forward(self, means, scales, quaternions, views):
        w, x, y, z = F.normalize(quaternions, dim=1).unbind(1)
        row_x = torch.stack([1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)], dim=1)
        row_y = torch.stack([2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)], dim=1)
        row_z = torch.stack([2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)], dim=1)
        axes = torch.einsum("cij,jnk->cnik", views[..., :3], torch.stack([row_x, row_y, row_z]) * scales)
        position = torch.einsum("cij,nj->cni", views[..., :3], means) + views[:, None, :, 3]
        visible, depth = position[..., 2:] >= self.near, position[..., 2:].clamp(min=self.near)
        slope = position[..., :2] / depth
        across = (axes[:, :, 0] - slope[..., :1] * axes[:, :, 2]) * (self.focal / depth)
        down = (axes[:, :, 1] - slope[..., 1:] * axes[:, :, 2]) * (self.focal / depth)
        xx, xy, yy = across.square().sum(-1) + self.blur, (across * down).sum(-1), down.square().sum(-1) + self.blur
        conic = torch.stack([yy, -xy, xx], dim=-1) / (xx * yy - xy * xy).unsqueeze(-1)
        return (self.focal * slope * visible).contiguous(), conic * visible, (depth * visible).squeeze(-1).contiguous()


def get_inputs():
    ahead = F.normalize(torch.randn(num_cameras, 3), dim=1)
    right = F.normalize(torch.linalg.cross(ahead, torch.randn(num_cameras, 3)), dim=1)
    rotation = torch.stack([right, torch.linalg.cross(ahead, right), ahead], dim=1)
    shift = 0.4 * torch.rand(num_cameras, 3, 1) + torch.tensor([[-0.2], [-0.2], [1.5]])
    means, scales = 2 * torch.rand(num_gaussians, 3) - 1, (2 * torch.rand(num_gaussians, 3) - 7).exp()
    return [means, scales, torch.randn(num_gaussians, 4), torch.cat([rotation, shift], dim=2)]


def get_init_inputs():
    return [800.0, 1.0, 0.3]
