import torch
import torch.nn as nn

batch, num_steps, num_states = 2048, 384, 48


class Model(nn.Module):
    """The most likely state sequences of a hidden Markov model with fixed-point log probabilities.

    `emissions` is int16 (batch, steps, states) and `transitions` is int16 (from state, to state), both in (-4096, 0].
    `lengths` is int32, from one to all of the steps. A path scores the sum of its emissions and transitions. On a tie
    the lowest state wins, both as the last state and as each state's predecessor. Returns, as int32, the best paths
    (batch, steps), with -1 beyond each length, and their scores (batch,).
    """

    def forward(self, emissions, transitions, lengths):
        steps = emissions.shape[1]
        emissions, transitions = emissions.int(), transitions.int()
        active = torch.arange(steps, device=lengths.device) < lengths[:, None]
        scores, predecessors = emissions[:, 0], {}
        for step in range(1, steps):
            best, predecessors[step] = (scores[:, :, None] + transitions).max(dim=1)
            scores = torch.where(active[:, step, None], best + emissions[:, step], scores)
        total, state = scores.max(dim=1, keepdim=True)
        path = [state]
        for step in range(steps - 1, 0, -1):
            state = torch.where(active[:, step, None], predecessors[step].gather(1, state), state)
            path.append(state)
        return torch.cat(path[::-1], dim=1).masked_fill(~active, -1).int(), total[:, 0]


def get_inputs():
    transitions = torch.randint(-1500, -100, (num_states, num_states))
    transitions = torch.where(torch.eye(num_states, dtype=torch.bool), transitions // 8, transitions)
    return [
        torch.randint(-2000, 1, (batch, num_steps, num_states), dtype=torch.int16),
        transitions.short(),
        (num_steps * (1.1 - torch.rand(batch).square() * 1.1)).int().clamp(1, num_steps),
    ]


def get_init_inputs():
    return []
