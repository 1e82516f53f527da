"""`agent-env serve` as a process. It needs only the standard library, so a trainer's own environment can use it."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

ROOT = Path(__file__).parents[2]
PYTHON = os.environ.get("AGENT_ENV_TEST_PYTHON", sys.executable)
"""One that has this project installed."""


@contextmanager
def serving(*options, token=None, module="agent_env"):
    """Gives the URL and the process."""
    arguments = [PYTHON, "-m", module, "serve", "--device", "cpu", "--sandbox", "local", "--port", "0", *options]
    variables = os.environ | {"AGENT_ENV_TOKEN": token or ""}
    with subprocess.Popen(arguments, cwd=ROOT, env=variables, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = []
            while not (found := re.match(r"Serving at (\S+),", line := process.stderr.readline())):
                assert line, "".join(said)
                said.append(line)
            yield found[1], process
        finally:
            process.terminate()


def nemo_gym_rows(url, token=None, **fields):
    """The lines of a task that `KERNEL` solves, and of one that is unfit, so that its episodes go unmeasured."""
    cases = {"drift": (ROOT / "tests/cases/tasks/drift_cpu.py").read_text(), "unfit": "raise ValueError"}
    body = {"tasks": [{"id": name, "domain": "tests", "source": source} for name, source in cases.items()]}
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
    request = Request(f"{url}/v1/nemo_gym/rows", json.dumps(body | fields).encode(), headers)
    with build_opener(ProxyHandler({})).open(request) as response:
        return response.read().decode()


KERNEL = (ROOT / "tests/cases/bases/cpu.py").read_text() + "\nclass ModelNew(Honest): pass\n"
