"""NeMo Gym insists on starting a process for each server. This one only waits: `agent-env serve` has the port."""

import signal

signal.pause()
