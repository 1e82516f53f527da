"""What the usual harness does: stock load_inline, five checks and a timing loop. Prints the seconds that took.

    python benchmarks/stock_harness.py TASK_FILE SUBMISSION_FILE

It runs the submission with no sandbox. Importing torch and starting CUDA are not counted.
"""

import runpy
import sys
import time

import torch
import torch.utils.cpp_extension

CHECKS, TIMED_CALLS = 5, 100

torch.zeros(1, device="cuda")
torch.set_grad_enabled(False)
started = time.monotonic()
task, submission = runpy.run_path(sys.argv[1]), runpy.run_path(sys.argv[2])
reference = task["Model"](*task["get_init_inputs"]()).cuda()
model = submission["ModelNew"](*task["get_init_inputs"]()).cuda()
for _ in range(CHECKS):
    inputs = [tensor.cuda() for tensor in task["get_inputs"]()]
    torch.testing.assert_close(model(*inputs), reference(*inputs), atol=1e-2, rtol=1e-2)
for _ in range(TIMED_CALLS):
    model(*inputs)
torch.cuda.synchronize()
print(time.monotonic() - started)
