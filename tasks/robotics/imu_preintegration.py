import torch
import torch.nn as nn

num_windows, num_samples = 131072, 40

FIXED_INPUTS = ["dt"]


def skew(v):
    x, y, z = v.unbind(-1)
    zero = torch.zeros_like(x)
    return torch.stack((zero, -z, y, z, zero, -x, -y, x, zero), dim=-1).unflatten(-1, (3, 3))


class Model(nn.Module):
    """Integrates windows of inertial readings into changes of rotation, velocity and position, with their covariance.

    `gyro` and `accel` have a vector in the body's frame for each window and sample. A sample holds for its `dt`, which
    is positive, or zero in the padding at a window's end. A window may be all padding. The covariance is of the errors
    in rotation, velocity and position, in that order, propagated to first order under white noise of the given
    densities. The right Jacobian of a sample's rotation is taken as the identity.
    """

    def __init__(self, gyro_density, accel_density):
        super().__init__()
        self.gyro_power, self.accel_power = gyro_density**2, accel_density**2

    def forward(self, gyro, accel, dt):
        eye = torch.eye(9, dtype=dt.dtype, device=dt.device).expand(len(dt), 9, 9)
        rotation = eye3 = eye[:, :3, :3]
        velocity = position = dt.new_zeros(len(dt), 3)
        covariance = dt.new_zeros(len(dt), 9, 9)
        for k in range(dt.shape[1]):
            h, turn = dt[:, k, None, None], gyro[:, k] * dt[:, k, None]
            angle = turn.norm(dim=1).clamp(min=1e-8)[:, None, None]
            step = angle.cos() * eye3 + angle.sin() / angle * skew(turn)
            step = step + 2 * (torch.sin(0.5 * angle) / angle).square() * turn[:, :, None] * turn[:, None]
            coupling = -h * torch.linalg.cross(rotation, accel[:, k, None])
            transition = eye.clone()
            transition[:, :, :3] = torch.cat((step.mT, coupling, 0.5 * h * coupling), dim=1)
            transition[:, 6:, 3:6] = h * eye3
            covariance = transition @ covariance @ transition.mT
            covariance[:, :3, :3] += self.gyro_power * h * eye3
            noise = self.accel_power * h * torch.cat((eye3, 0.5 * h * eye3), dim=1)
            covariance[:, 3:, 3:] += torch.cat((noise, 0.5 * h * noise), dim=2)
            gained = h[:, 0] * (rotation * accel[:, k, None]).sum(2)
            position = position + h[:, 0] * (velocity + 0.5 * gained)
            velocity, rotation = velocity + gained, (rotation[..., None] * step[:, None]).sum(2)
        return rotation, velocity, position, covariance


def get_inputs():
    gyro = torch.randn(num_windows, 1, 3) + 0.5 * torch.randn(num_windows, num_samples, 3)
    accel = 4 * torch.randn(num_windows, 1, 3) + 2 * torch.randn(num_windows, num_samples, 3)
    used = torch.arange(num_samples) < torch.randint(0, 4 * num_samples, (num_windows, 1))
    return [gyro, accel, (0.5 + torch.rand(num_windows, num_samples)) / num_samples * used]


def get_init_inputs():
    return [0.01, 0.03]
