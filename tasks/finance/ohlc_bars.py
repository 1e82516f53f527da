import torch
import torch.nn as nn
import torch.nn.functional as F

num_symbols, num_ticks, num_bars = 600, 50000, 390


class Model(nn.Module):
    """Turns trades into bars of equal duration: open, high, low and close prices, and traded volume.

    The first three inputs have a row of trades for each symbol, in the order in which they happened. Times don't
    decrease, may repeat, and lie within the bars. Bar b includes its start, b * `duration`, and not its end. Prices and
    sizes are positive whole numbers. A bar with no trade has no volume, and all four of its prices are that of the
    last trade before it, or the symbol's `previous_close` if there was none.
    """

    def __init__(self, num_bars, duration):
        super().__init__()
        self.num_bars, self.duration = num_bars, duration

    def forward(self, times, prices, sizes, previous_close):
        bar = (times // self.duration).long()
        edges = torch.searchsorted(bar, torch.arange(self.num_bars + 1, device=bar.device).repeat(len(bar), 1))
        start, end = edges[:, :-1], edges[:, 1:]
        first, last = start.clamp(max=bar.shape[1] - 1), (end - 1).clamp(min=0)
        close = torch.where(end > 0, prices.gather(1, last), previous_close[:, None])
        # Each bar is lifted above all before it, so that the running maximum starts afresh in it.
        lift = bar * 2**32
        high = ((lift + prices).cummax(1).values - lift).gather(1, last).int()
        low = (lift - (lift - prices).cummax(1).values).gather(1, last).int()
        bars = torch.stack((prices.gather(1, first), high, low, close), dim=2)
        volume = F.pad(sizes.cumsum(1), (1, 0)).gather(1, edges).diff(dim=1)
        return torch.where((end > start)[..., None], bars, close[..., None]), volume


def get_inputs():
    gaps = (100 * torch.rand(num_symbols, num_ticks + 1) ** 8).long()
    halts = torch.rand(num_symbols, num_ticks + 1) < 3 / num_ticks
    halts[:, ::num_ticks] = torch.rand(num_symbols, 2) < 0.3
    clock = (gaps + 2 * num_ticks * halts).cumsum(1)
    times = clock[:, :-1] * (num_bars * 60000) // (clock[:, -1:] + 1)
    previous_close = torch.randint(20000, 500000, (num_symbols,), dtype=torch.int32)
    prices = previous_close[:, None] + torch.randint(-3, 4, (num_symbols, num_ticks)).cumsum(1)
    sizes = 1 + 5000 * torch.rand(num_symbols, num_ticks) ** 6
    return [times.int(), prices.clamp(min=1).int(), sizes.int(), previous_close]


def get_init_inputs():
    return [num_bars, 60000]
