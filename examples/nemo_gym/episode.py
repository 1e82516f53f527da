"""Writes a NeMo Gym dataset of the training tasks, then plays one row as NeMo Gym's agent does.

Start `agent-env serve --device cpu`, then run `python examples/nemo_gym/episode.py http://127.0.0.1:8750 rows.jsonl`.
"""

import json
import sys
from pathlib import Path
from typing import Any
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

url, dataset = sys.argv[1], Path(sys.argv[2])
session = build_opener(HTTPCookieProcessor(), ProxyHandler({}))  # one cookie jar for each episode


def ask(path: str, body: Any = None) -> str:
    data = None if body is None else json.dumps(body).encode()
    with session.open(Request(f"{url}/{path}", data, {"Content-Type": "application/json"})) as response:
        return response.read().decode()


training = [task["id"] for task in json.loads(ask("v1/tasks")) if task["split"] != "test"]
# For verifiers, leave `unmeasured` out: it ignores the mask, and would pay 0.
dataset.write_text(ask("v1/nemo_gym/rows", {"tasks": training, "unmeasured": "mask"}))

row = json.loads(ask("v1/nemo_gym/rows", {"tasks": ["edge_dot"]}))
kernel = Path(__file__).parents[1] / "kernels" / f"edge_dot_{json.loads(ask('v1/info'))['terms']['device']}.py"
ask("seed_session", row)
print(ask("submit_kernel", {"kernel_code": kernel.read_text()}))
print("Reward:", json.loads(ask("verify", row | {"response": {}}))["reward"])
