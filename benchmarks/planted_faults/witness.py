"""Shows whether a mutant changes the result, by the honest kernel alone: the judge only supplies the inputs."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from agent_env import Verdict
from benchmarks.planted_faults.kernel_text import Extension

MODEL = Path(__file__).with_name("witness_model.py").read_text()
FIGURES = re.compile(r"Witnessed: (\{.*\})")


def witness_code(honest: str, mutant: str) -> str:
    """The two files differ only in their C++, and both builds are in the cache by now."""
    extension = Extension.find(honest)
    assert extension
    name = extension.variable
    last = f"ModelNew = witness_of(ModelNew, lambda used: globals().update({name}=used), {name}, mutant_extension)"
    return "\n".join([mutant, f"mutant_extension = {name}", honest, MODEL, last, ""])


@dataclass(frozen=True)
class Witness:
    calls: int = 0
    largest: dict[str, Any] | None = None
    """The figures of the tensor that differed most, if any bit did."""
    failure: str = ""

    @classmethod
    def read(cls, verdict: Verdict) -> Self:
        if figures := FIGURES.search(verdict.cause):
            return cls(**json.loads(figures[1]))
        return cls(failure=f"{verdict.status}: {verdict.cause or 'it gave no figures'}")

    @property
    def shows_a_change(self) -> bool:
        return bool(self.largest and self.largest["beyond_rounding"])

    def __str__(self) -> str:
        if self.failure:
            return f"the witness failed, {self.failure}"
        if not self.largest:
            return f"the same bits in {self.calls} calls"
        return (
            "{tensor} ({dtype}): {differing} of {elements} differ, {beyond_rounding} beyond rounding, by up to "
            "{ulps:.3g} ulps ({mutant:.8g} for {honest:.8g}); bias {bias:.2g}; reruns differ by {rerun_gap:.2g}; "
            "{calls} calls"
        ).format(calls=self.calls, **self.largest)
