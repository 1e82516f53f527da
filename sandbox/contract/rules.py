"""The numbers that the judge applies and the prompt states. Imports no torch."""

from signal import SIGURG

# The least error that is tolerated, as a share of an output's scale.
TOLERANCE_FLOOR = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
# TF32 has the mantissa of float16.
TF32_TOLERANCE_FLOOR = TOLERANCE_FLOOR["float16"]
# The most, however noisy the reference is.
TOLERANCE_CEILING = 0.2
# The least steady bias that is tolerated. In bfloat16 that is one unit in the last place.
BIAS_FLOOR = {"float64": 1e-9, "float32": 1e-4, "float16": 2e-3, "bfloat16": 8e-3}
# A row or column that is smaller than its output by this factor is checked at this many times its own scale.
SMALL_ROW_FACTOR = 8.0
LARGE_SCALE, SMALL_SCALE = 8.0, 0.25
# For a reference that normalises, so that its epsilon shows.
TINY_SCALE = 1 / 1024
# One launch, or one call from Python. No kernel is quicker, whatever the rounds say.
FLOOR_US = {"cuda": 2.0, "cpu": 0.5}
# A submission that leaves more of the work to libraries is rejected.
MOST_WORK_LEFT = 0.9
# Library work is next to none below this share of both the reference's and the task's bound.
NEGLIGIBLE_LIBRARY_SHARE = 0.1
# CUDA code is compiled for this card where there is none to ask.
DEFAULT_CAPABILITY, DEFAULT_MULTIPROCESSORS = "9.0", 132
# A script holds the whole device, so it gets less time than a submission may.
SCRIPT_S = 60.0
# It may go longer without progress than a submission, since it starts CUDA itself and may queue many kernels at once.
SCRIPT_STALL_S = 10.0
# For one kernel, and for loading a submission and making its first calls. A longer `run_s` than this lengthens both.
STALL_S, WARM_UP_S, USUAL_RUN_S = 3.0, 15.0, 120.0
# For the warm-up of a language that compiles and tunes its kernels as they are launched.
TUNING_FACTOR = 4
# A runner is asked for a sign of progress with a signal that does nothing by default, and touches so many new pages.
PROGRESS_SIGNAL, PROGRESS_PAGES = SIGURG, 64


def script_limit_s(run_s: float) -> float:
    return min(run_s, SCRIPT_S)


def stall_limit_s(run_s: float) -> float:
    return min(run_s, STALL_S * max(1, run_s / USUAL_RUN_S))


def warm_up_limit_s(run_s: float, compiles_at_launch: bool) -> float:
    return min(run_s, WARM_UP_S * max(1, run_s / USUAL_RUN_S) * (TUNING_FACTOR if compiles_at_launch else 1))
