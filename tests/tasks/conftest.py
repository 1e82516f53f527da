import sys
from typing import NamedTuple

import pytest

from agent_env.cli import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def tasks_command(monkeypatch, capsys, tmp_path):
    """Runs `agent-env tasks` in this process, in the test's own folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("logging.Logger.addHandler", lambda *_: None)
    monkeypatch.setattr("logging.Logger.setLevel", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["agent-env", "tasks", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Ran(ended.value.code, *capsys.readouterr())

    return run
