"""The numbers that the judge applies and the prompt states. Imports no torch."""

# The least error that is tolerated, as a share of an output's scale.
TOLERANCE_FLOOR = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
LARGE_SCALE, SMALL_SCALE = 8.0, 0.25
# CUDA code is compiled for this card where there is none to ask.
DEFAULT_CAPABILITY = "9.0"
