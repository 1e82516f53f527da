import torch
import torch.nn as nn

num_books, num_levels, num_orders = 50000, 64, 200


class Model(nn.Module):
    """Runs a stream of limit orders through each of many order books, as a market simulator does.

    `depth` has the quantity that rests at each price level of a book: positive for bids, negative for asks, and often
    zero. All bids are below all asks. An order trades with the other side at its `limit` level or better, best level
    first, and the remainder rests at its limit. A negative `quantity` instead cancels up to that much of what rests
    at that level on the order's own side. The results are the final depth and, for each order, the quantity that it
    traded on arrival and the sum of level times quantity over those trades.
    """

    def forward(self, depth, is_buy, limit, quantity):
        levels = torch.arange(depth.shape[1], dtype=torch.int32, device=depth.device)
        signs = 2 * is_buy.int() - 1
        traded, value = [], []
        orders = (each.T.contiguous()[..., None] for each in (is_buy, signs, limit, quantity))
        for buys, sign, price, wanted in zip(*orders, strict=True):
            facing = sign * depth
            offered = (-facing).clamp(min=0) * (sign * (price - levels) >= 0)
            running = offered.cumsum(1, dtype=torch.int32)
            better = torch.where(buys, running - offered, running[:, -1:] - running)
            fills = torch.minimum(offered, (wanted - better).clamp(min=0))
            traded.append(fills.sum(1, keepdim=True, dtype=torch.int32))
            value.append((fills * levels).sum(1, keepdim=True, dtype=torch.int32))
            resting = torch.maximum(wanted - traded[-1], -facing.clamp(min=0))
            depth = depth + sign * (fills + resting * (levels == price))
        return depth, torch.cat(traded, dim=1), torch.cat(value, dim=1)


def get_inputs():
    shape = (num_books, num_orders)
    mid = num_levels * (0.3 + 0.4 * torch.rand(num_books, 1))
    resting = torch.randint(-40, 100, (num_books, num_levels)).clamp(min=0)
    depth = torch.where(torch.arange(num_levels) < mid, resting, -resting)
    is_buy = torch.rand(shape) < 0.5
    fair = mid + 0.2 * num_levels / num_orders**0.5 * torch.randn(shape).cumsum(1)
    limit = fair + 0.1 * num_levels * (torch.randn(shape) + torch.where(is_buy, -0.4, 0.4))
    quantity = (1 + 400 * torch.rand(shape) ** 4).int() * torch.where(torch.rand(shape) < 0.25, -1, 1)
    return [depth.int(), is_buy, limit.clamp(0, num_levels - 1).int(), quantity.int()]


def get_init_inputs():
    return []
