"""Only the baseline has Inductor. Elsewhere its code generators can't be read, and `torch.compile` runs eagerly.

What Inductor generates is library work either way, but as Triton or C++ it could pass for the submission's own.
"""

from typing import Any

import torch


def compile_eagerly() -> None:
    stock = torch.compile

    def compile(model: Any = None, **options: Any) -> Any:
        if options.get("backend") not in (None, "inductor"):
            return stock(model, **options)
        return compile if model is None else model

    vars(torch)["compile"] = compile
