import torch
import torch.nn as nn

num_robots, num_samples, horizon = 64, 8192, 64


class Model(nn.Module):
    """The cost of each sampled rollout of a car, for model predictive path integral control.

    A robot's `state` is x, y, heading and speed. A sample's controls, acceleration and steering angle, are the robot's
    `plan` plus the sample's `noise`, clamped to their limits. At each step a kinematic bicycle updates its speed, which
    is clamped too, then its heading, then its position. The step costs the distance to its waypoint, and the weighted
    squares of the clamped controls and of the lateral acceleration.
    """

    def __init__(self, dt, wheelbase):
        super().__init__()
        self.dt, self.wheelbase = dt, wheelbase

    def forward(self, state, plan, noise, waypoints):
        controls = (plan[:, None] + noise).permute(3, 2, 0, 1).contiguous()
        throttle, steering = controls[0].clamp(-3, 2), controls[1].clamp(-0.6, 0.6)
        curvature = steering.tan() / self.wheelbase
        cost = (0.1 * throttle.square() + steering.square()).sum(0)
        x, y, heading, speed = state.T[..., None]
        for t in range(plan.shape[1]):
            speed = (speed + self.dt * throttle[t]).clamp(-1, 4)
            yaw_rate = speed * curvature[t]
            heading = heading + self.dt * yaw_rate
            x, y = x + self.dt * speed * heading.cos(), y + self.dt * speed * heading.sin()
            distance = torch.hypot(x - waypoints[:, t, :1], y - waypoints[:, t, 1:])
            cost = cost + distance + 0.05 * (speed * yaw_rate).square()
        return cost


def get_inputs():
    state = torch.cat((torch.randn(num_robots, 3), 5 * torch.rand(num_robots, 1) - 1), dim=1)
    plan = 0.3 * torch.randn(num_robots, horizon, 2)
    noise = torch.randn(num_robots, num_samples, horizon, 2) * torch.tensor([2.0, 0.3])
    strides = 0.15 * torch.randn(num_robots, 1, 2) + 0.05 * torch.randn(num_robots, horizon, 2)
    return [state, plan, noise, state[:, None, :2] + strides.cumsum(1)]


def get_init_inputs():
    return [0.1, 1.5]
