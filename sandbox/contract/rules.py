"""The numbers that the judge applies and the prompt states. Imports no torch."""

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
# CUDA code is compiled for this card where there is none to ask.
DEFAULT_CAPABILITY = "9.0"
