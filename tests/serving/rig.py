"""Real servers on loopback: in a thread with a scripted scorer, or as the command itself."""

import json
import signal
import threading
from contextlib import contextmanager

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from agent_env import KernelEnv, SetupError
from agent_env.env import settings_of
from agent_env.records import Status
from agent_env.runs.recorder import RunRecorder
from agent_env.serving.listening import listen, url_of
from agent_env.serving.options import Bounds
from agent_env.serving.server import Server
from agent_env.serving.service import Service
from tests.rigs.processes import wait_until
from tests.rollouts.named_scorer import NamedScorer
from tests.runs.samples import TASK
from tests.serving.process import serving

TOKEN = "a-token-for-the-tests-only"


class GatedScorer(NamedScorer):
    """Code that holds `held` waits for the gate. `raise` raises. A verdict's cause is the code that it is for."""

    def __init__(self):
        super().__init__()
        self.gate, self.closed = threading.Event(), False

    def score(self, task, code):
        self.scored.append(code)
        if "held" in code:
            assert self.gate.wait(120)
        if self.closed or code == "raise":
            raise SetupError("the scorer was closed")
        status = next((each for each in Status.__args__ if code.startswith(each)), "compile_error")
        return self._verdict(status, task).model_copy(update={"cause": ascii(code[:100])})

    def close(self):
        self.closed = True
        self.gate.set()


class Http:
    def __init__(self, url, token=None):
        self.url, self.port = url, int(url.rpartition(":")[2])
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def request(self, method, path, json=None, headers=None, **more):
        with urllib3.PoolManager(retries=False, timeout=300) as pool:
            return pool.request(method, self.url + path, json=json, headers=self._headers | (headers or {}), **more)

    def get(self, path, **more):
        return self.request("GET", path, **more)

    def post(self, path, json=None, **more):
        return self.request("POST", path, json, **more)

    def score(self, code, task=TASK.id, **fields):
        """With `ensure_ascii`, as most clients have it, so that any text can be sent."""
        body = json.dumps({"task": task, "kernel_code": code, **fields})
        return self.post("/v1/score", body=body, headers={"Content-Type": "application/json"})

    def metric(self, name, **labels):
        return sum(each.value for each in self._samples(name) if labels.items() <= each.labels.items())

    def codes(self):
        """Of all answers so far."""
        return {int(each.labels["code"]) for each in self._samples("responses_total")}

    def wait_for(self, name, value):
        wait_until(lambda: self.metric(name) == value)

    def _samples(self, name):
        families = text_string_to_metric_families(self.get("/metrics").data.decode())
        return [each for family in families for each in family.samples if each.name == f"agent_env_{name}"]


class InThread(Http):
    """Each option goes to whichever of the bounds and the environment takes it. 4 submissions are scored at once."""

    def __init__(self, *, port=0, token=None, tasks=(TASK,), gpu=None, record=None, **options):
        bounds = Bounds(**{name: options.pop(name) for name in Bounds.model_fields if name in options})
        self.scorer, self._env = GatedScorer(), KernelEnv(**{"device": "cpu"} | options)
        self.scorer.gpu = gpu
        with self.scorer.installed():
            self.recorder = record and RunRecorder(record, "serve", settings_of(self._env))
            self._server = Server(Service(self._env, tasks, bounds, recorder=self.recorder), token)
        listener = listen("127.0.0.1", port, token)
        super().__init__(url_of(listener), token)
        self.thread = threading.Thread(target=self._server.run, args=([listener],))
        self.thread.start()

    def signal(self):
        self._server.handle_exit(signal.SIGTERM, None)

    def stop(self):
        self.signal()
        self.signal()
        self.thread.join()
        self._env.close()
        if self.recorder:
            self.recorder.close()


@contextmanager
def command(*options, token=None):
    """`agent-env serve`, as a process that is `.process`."""
    with serving(*options, token=token) as (url, process):
        server = Http(url, token)
        server.process = process
        yield server
