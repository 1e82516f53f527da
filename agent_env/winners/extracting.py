"""`extract_kernel`: writes a kernel out as files that need only PyTorch."""

import json
import os
import tempfile
from pathlib import Path

import jinja2

from agent_env.backward import has_backward
from agent_env.errors import InputError
from agent_env.runs.folder import PathLike, RunReader
from agent_env.sandbox.contract.rules import TF32_TOLERANCE_FLOOR, TOLERANCE_FLOOR
from agent_env.winners.selection import Winner, best_kernels

SCRIPTS = ("models.py", "test_kernel.py", "benchmark.py")
# The judge widens its least tolerance by the reference's own noise, which a plain test doesn't measure.
ROOM_FOR_NOISE, WIDEST_TOLERANCE = 10, 0.1
NAMED_TASKS = 3


def extract_kernel(run: PathLike, out: PathLike, *, task: str | None = None, episode: str | None = None) -> Path:
    """Write the best kernel of a task or an episode into the new folder `out`, and return the kernel's file.

    With neither, the run must have correct kernels for just one task.
    """
    with RunReader(run) as opened:
        winners = best_kernels(opened, [] if task is None else [task], episode_id=episode)
    if len(winners) > 1 and len(ids := sorted({winner.task.id for winner in winners})) > 1:
        named = ", ".join(ids[:NAMED_TASKS]) + f" and {len(ids) - NAMED_TASKS:,} more" * (len(ids) > NAMED_TASKS)
        raise InputError(f"name one task or episode, since there are kernels for {named}")
    place = Path(os.path.realpath(out))
    try:
        if place.exists() and any(place.iterdir()):
            raise InputError(f"{out} is not empty. Name a new folder.")
        place.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".extract-", dir=place) as scratch:
            for name, text in (files := _files(winners[0])).items():
                Path(scratch, name).write_text(text, encoding="utf-8", newline="")
            for name in files:
                Path(scratch, name).replace(place / name)
    except OSError as error:
        raise InputError(f"can't write to {out}: {error.strerror or error}") from error
    return Path(out, "kernel.py")


def _files(winner: Winner) -> dict[str, str]:
    """No text of the run's goes into a script, where it could become code."""
    verdict = winner.verdict
    floors = TOLERANCE_FLOOR | ({"float32": TF32_TOLERANCE_FLOOR} if verdict.tf32 else {})
    tolerances = {name: min(WIDEST_TOLERANCE, ROOM_FOR_NOISE * floor) for name, floor in floors.items()}
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("agent_env.winners"), undefined=jinja2.StrictUndefined, keep_trailing_newline=True
    )
    variables = {"device": verdict.device, "tf32": verdict.tf32, "tolerances": tolerances}
    variables["backward"] = has_backward(winner.task.source)
    origin = {"episode_id": winner.episode_id, "submission": winner.submission}
    return {
        "kernel.py": winner.kernel_code,
        "reference.py": winner.task.source,
        "verdict.json": json.dumps(origin | verdict.model_dump(exclude={"seeds"}), indent=2) + "\n",
    } | {name: templates.get_template(f"{name}.j2").render(variables) for name in SCRIPTS}
