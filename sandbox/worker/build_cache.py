"""Finished builds on disk. Only the supervisor writes here, and no cell can see the folder."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from agent_env.sandbox.contract.builds import BuildResult

FORMAT = 1


class BuildCache:
    def __init__(self, cache: Path, max_mb: int) -> None:
        self.folder, self.max_bytes = cache / f"builds-{FORMAT}", max_mb << 20
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self._written = self.max_bytes

    def get(self, key: str) -> BuildResult | None:
        try:
            result = BuildResult.model_validate_json((self.folder / key).read_bytes())
            os.utime(self.folder / key)
        except (OSError, ValidationError):
            return None
        return result.model_copy(update={"build": result.build.model_copy(update={"cached": True, "build_s": 0.0})})

    def put(self, key: str, result: BuildResult) -> None:
        data = result.model_dump_json().encode()
        # A full disk costs a rebuild, and not a verdict.
        with suppress(OSError):
            with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as draft:
                draft.write(data)
            os.replace(draft.name, self.folder / key)
            self._written += len(data)
            if self._written > self.max_bytes // 16:
                self._trim()

    def _trim(self) -> None:
        self._written = total = 0
        for entry in sorted(os.scandir(self.folder), key=lambda entry: -entry.stat().st_mtime):
            if (total := total + entry.stat().st_size) > self.max_bytes:
                os.unlink(entry)
