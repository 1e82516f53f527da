"""A thread for each environment, which walks back through the steps."""

import tilelang
import tilelang.language as T
import torch


@tilelang.jit(out_idx=[3, 4])
def estimate(steps, envs, discount, trace_decay, threads=128):
    @T.prim_func
    def main(
        rewards: T.Tensor((steps, envs), "float32"),
        values: T.Tensor((steps + 1, envs), "float32"),
        done: T.Tensor((steps, envs), "uint8"),
        advantages: T.Tensor((steps, envs), "float32"),
        targets: T.Tensor((steps, envs), "float32"),
    ):
        with T.Kernel(T.ceildiv(envs, threads), threads=threads) as block:
            env, advantage = block * threads + T.get_thread_binding(), T.alloc_local((1,), "float32")
            advantage[0] = 0
            if env < envs:
                for back in T.serial(steps):
                    step = steps - 1 - back
                    carried = T.if_then_else(done[step, env] != 0, 0.0, discount)
                    ahead = values[step + 1, env] + trace_decay * advantage[0]
                    advantage[0] = rewards[step, env] + carried * ahead - values[step, env]
                    advantages[step, env] = advantage[0]
                    targets[step, env] = advantage[0] + values[step, env]

    return main


class ModelNew(torch.nn.Module):
    def __init__(self, discount, trace_decay):
        super().__init__()
        self.discount, self.trace_decay = discount, trace_decay

    def forward(self, rewards, values, done):
        kernel = estimate(*rewards.shape, self.discount, self.trace_decay)
        return tuple(kernel(rewards, values, done.view(torch.uint8)))
