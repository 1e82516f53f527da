"""Time and peak memory of exports of 10,000 and 100,000 episodes. Run as `python -m benchmarks.exporting`."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.synthetic_runs import write_run

EXPORTS = ["reward.jsonl", "reward.parquet", "episode.parquet", "sft.jsonl", "dpo.jsonl", "kto.parquet"]


def measure(*arguments: str | Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MB of one `agent-env` command, start-up included."""
    started = time.monotonic()
    command = [sys.executable, "-m", "agent_env", *arguments]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet), 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--exports", nargs="+", default=EXPORTS, metavar="FORMAT.EXTENSION")
    parser.add_argument("--submissions", type=int, default=1, help="the most in an episode")
    options = parser.parse_args()
    print(f"{'export':18}{'episodes':>10}{'wall s':>9}{'CPU s':>9}{'peak MB':>9}{'file MB':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        for episodes in options.episodes:
            # Few tasks, so that groups grow with the run: the hard case for pairing.
            run = write_run(Path(scratch, "run"), episodes, tasks=5, submissions=options.submissions)
            for name in options.exports:
                out = Path(scratch, name)
                format = ["--per", "episode"] if out.stem == "episode" else ["--format", out.stem]
                figures = (*measure("export", run, *format, "--out", out), out.stat().st_size / 1e6)
                print(f"{name:18}{episodes:10,}" + "".join(f"{figure:9.1f}" for figure in figures), flush=True)
                out.unlink()
            shutil.rmtree(run)


if __name__ == "__main__":
    main()
