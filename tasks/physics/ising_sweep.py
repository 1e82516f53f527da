import torch
import torch.nn as nn

num_replicas, height, width = 64, 1024, 1024


class Model(nn.Module):
    """One checkerboard Metropolis sweep of the Ising ferromagnet, on periodic lattices at different temperatures.

    Spins are 1 or -1, and both sides of a lattice are even. Sites whose row and column have an even sum move first,
    and the others then see their new values. A spin flips if that doesn't raise the energy. If it raises it by 4 or
    by 8, the spin flips where its `noise` is below its replica's first or second threshold. Neither is negative.
    """

    def forward(self, spins, noise, thresholds):
        rows, columns = (torch.arange(size, device=spins.device) for size in spins.shape[1:])
        even = rows[:, None] % 2 == columns % 2
        pays_4, pays_8 = noise < thresholds[:, 0, None, None], noise < thresholds[:, 1, None, None]
        for moving in (even, ~even):
            aligned = spins * (spins.roll(1, 1) + spins.roll(-1, 1) + spins.roll(1, 2) + spins.roll(-1, 2))
            accepted = (aligned <= 0) | torch.where(aligned == 2, pays_4, pays_8)
            spins = torch.where(moving & accepted, -spins, spins)
        return spins


def get_inputs():
    shape = (num_replicas, height, width)
    up = torch.rand(shape) < 0.15 + 0.7 * torch.rand(num_replicas, 1, 1)
    temperature = 1.8 + 2.5 * torch.rand(num_replicas, 1)
    thresholds = 32768 * torch.exp(-torch.tensor([4.0, 8.0]) / temperature)
    return [2 * up.to(torch.int8) - 1, torch.randint(0, 32768, shape, dtype=torch.int16), thresholds.short()]


def get_init_inputs():
    return []
