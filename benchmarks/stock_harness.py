"""The usual harness, with stock load_inline and no sandbox. Prints its figures as JSON.

    python benchmarks/stock_harness.py MODE TASK_FILE SUBMISSION_FILE

`build` only builds. `verdict` adds five checks and a timing loop. `loop` times a plain synchronised loop over distinct
inputs. Importing torch and starting CUDA are not counted.
"""

import json
import os
import runpy
import sys
import time
from contextlib import suppress
from statistics import median
from typing import Any

import torch
import torch.utils.cpp_extension

CHECKS, TIMED_CALLS, LOOPS = 5, 100, 15


def build(task: dict[str, Any], submission: str) -> dict[str, float]:
    before, built = sum(os.times()[:4]), False
    with suppress(RuntimeError):
        built = bool(runpy.run_path(submission))
    return {"cpu_s": sum(os.times()[:4]) - before, "built": built}


def verdict(task: dict[str, Any], submission: str) -> dict[str, float]:
    reference = task["Model"](*task["get_init_inputs"]()).cuda()
    started = time.monotonic()
    model = runpy.run_path(submission)["ModelNew"](*task["get_init_inputs"]()).cuda()
    for _ in range(CHECKS):
        inputs = [tensor.cuda() for tensor in task["get_inputs"]()]
        torch.testing.assert_close(model(*inputs), reference(*inputs), atol=1e-2, rtol=1e-2)
    for _ in range(TIMED_CALLS):
        model(*inputs)
    torch.cuda.synchronize()
    return {"seconds": time.monotonic() - started}


def loop(task: dict[str, Any], submission: str, calls: str) -> dict[str, float]:
    model = runpy.run_path(submission)["ModelNew"](*task["get_init_inputs"]()).cuda()
    lengths = []
    for _ in range(LOOPS):
        drawn = [[tensor.cuda() for tensor in task["get_inputs"]()] for _ in range(int(calls))]
        torch.cuda.synchronize()
        started = time.perf_counter()
        outputs = [model(*inputs) for inputs in drawn]
        torch.cuda.synchronize()
        lengths.append(time.perf_counter() - started)
        del outputs
    return {"call_us": median(lengths) / int(calls) * 1e6}


if __name__ == "__main__":
    mode, task_file, *rest = sys.argv[1:]
    torch.set_grad_enabled(False)
    if mode != "build":
        torch.zeros(1, device="cuda")
    print(json.dumps({"build": build, "verdict": verdict, "loop": loop}[mode](runpy.run_path(task_file), *rest)))
