"""KernelGYM's HTTP API, as far as the trainers of Dr. Kernel and its forks use it."""

# Not at the root, since its clients want another answer from /health than ours do.
PREFIX = "/kernelgym"
