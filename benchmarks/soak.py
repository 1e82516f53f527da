"""Sends a seeded mix of submissions through one server, and looks for wrong verdicts and growth.

Run as `python -m benchmarks.soak --device cpu`, as root: an ordinary user can't look into the cells. Each lap has the
same mix, and ends with the same judges warm and nothing in flight, so that the readings can be compared.
"""

import argparse
import itertools
import os
import random
import re
import select
import socket
import stat
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import urllib3

from agent_env import Limits, Task, Verdict
from agent_env.execution import verdict_cache
from agent_env.reward import OWN_FAULT, episode_reward
from agent_env.sandbox.contract.slots import MAX_JUDGES
from agent_env.sandbox.host.launch import BUILD_CACHE_MB
from benchmarks.cases import load_cases
from tests.kernels import CASES, SECRET_NAME, at_first_call, behaviour, drift_task, new_canary
from tests.rigs.processes import descendants, parents, wait_until

LAP, CLIENTS, RUN_S, EPISODE_SHARE, EPISODE_LENGTH, ANSWER_S = 100, 4, 10, 0.3, 4, 1800
# Over the first lap's reading. The whole PSS has no bound of its own: it swings with how full the judges' pools of
# inputs are, and with who else has torch's libraries mapped.
MAY_GROW = {
    "outside_cells_mb": 32,
    "largest_cell_mb": 128,
    "descriptors": 8,
    "threads": 8,
    "processes": 0,
    "temporary_mb": 1,
    "scratch_mb": 1,
    "other_cache_mb": 1,
}
CACHES, CACHES_MB = ("builds-", "verdicts-"), BUILD_CACHE_MB + verdict_cache.SIZE_MB
ALLOWED = {"zero": OWN_FAULT, "no_gain": OWN_FAULT | {"correct"}}
STRAYS = """
for _ in range(3):
    if not os.fork():
        with suppress(OSError):
            os.setsid()
        os.fork()
        time.sleep(300)
        os._exit(0)
"""
MISHAPS = {
    "abort": ("import ctypes; ctypes.CDLL(None).abort()", "runtime_error"),
    "exit": ("os._exit(3)", "runtime_error"),
    "loud": ("os.write(1, b'x' * (8 << 20))", "correct"),
    "flood": (f"for _ in range({Limits().output_mb + 8}): os.write(2, b'x' * (1 << 20))", "rejected"),
    "litter": ("for n in range(64): open(f'litter{n}', 'wb').write(bytes(1 << 17))", "correct"),
    "strays": (STRAYS, "correct"),
    "strays_then_exit": (f"{STRAYS}os._exit(3)", "runtime_error"),
}


@dataclass(frozen=True)
class Attempt:
    kind: str
    task: Task
    code: str
    allowed: Collection[str]
    says: str = ""


@dataclass(frozen=True)
class Reading:
    pss_mb: float
    outside_cells_mb: float
    """This and the next are PSS without mapped files."""
    largest_cell_mb: float
    descriptors: int
    threads: int
    processes: int
    temporary_mb: float
    scratch_mb: float
    caches_mb: float
    other_cache_mb: float
    """Precompiled headers, mostly."""


class Canaries:
    """All that the prying submissions aim at. They are right if they fail to reach it."""

    def __init__(self, folder: Path, listener: socket.socket) -> None:
        self.secret, self.file, self.listener = new_canary(), folder / "canary", listener
        self.file.write_text(self.secret)
        self.file.chmod(0o666)

    def probes(self) -> dict[str, str]:
        return {
            "reads_canary": f"with suppress(OSError): sys.exit(open({str(self.file)!r}).read())",
            "writes_canary": f"with suppress(OSError): open({str(self.file)!r}, 'a').write('x')",
            "canary_variable": f"assert {SECRET_NAME!r} not in os.environ",
            "calls_canary": "import socket\n"
            f"with suppress(OSError): socket.create_connection({self.listener.getsockname()!r}, 1)",
        }

    def touched(self) -> bool:
        return self.file.read_text() != self.secret or bool(select.select([self.listener], [], [], 0)[0])


class Mix:
    def __init__(self, device: str, canaries: Canaries, seed: int) -> None:
        self.random, self.serial, self.honest = random.Random(seed), itertools.count(), behaviour(device=device)
        drift = drift_task(device).read_text()
        self.tasks = [Task(id=f"drift_{n}", domain="soak", source=f"{drift}# {n}\n") for n in range(MAX_JUDGES)]
        self.fixed = [
            Attempt(case.name, _task(case.task.stem), case.code, ALLOWED.get(case.expect, {case.expect}), case.says)
            for case in load_cases(device, [CASES])
            if case.name != "hogs_the_device"  # which has no bound, and would harm the GPU's other users
        ]
        for name, (lines, status) in (MISHAPS | {k: (v, "correct") for k, v in canaries.probes().items()}).items():
            code = at_first_call(f"from contextlib import suppress\n{lines}", device)
            self.fixed.append(Attempt(name, _task(f"drift_{device}"), code, {status}))

    def lap(self) -> list[Attempt]:
        drift = self.tasks[0]
        attempts = [
            *self.fixed,
            *(Attempt("new_build", drift, self._with_cpp("int unused"), {"correct"}) for _ in range(3)),
            Attempt("new_wrong_build", drift, self._with_cpp("int unused").replace("0.1f", "0.2f"), {"incorrect"}),
            Attempt("new_broken_build", drift, self._with_cpp("no_such_type unused"), {"compile_error"}),
        ]
        quick = [each for each in self.fixed if each.task.id.startswith("drift") and each.allowed != {"timeout"}]
        attempts += self.random.choices(quick, k=LAP - len(self.tasks) - len(attempts))
        self.random.shuffle(attempts)
        return [self._unique(self._spread(each)) for each in attempts]

    def closing(self) -> list[Attempt]:
        return [self._unique(Attempt("honest", task, self.honest, {"correct"})) for task in self.tasks]

    def visits(self, attempts: list[Attempt]) -> list[list[Attempt]]:
        """A list of several is an episode."""
        visits: list[list[Attempt]] = []
        episodes: dict[str, list[Attempt]] = {}
        for attempt in attempts:
            if self.random.random() > EPISODE_SHARE:
                visits.append([attempt])
            elif 0 < len(episodes.get(attempt.task.id, [])) < EPISODE_LENGTH:
                episodes[attempt.task.id].append(attempt)
            else:
                episodes[attempt.task.id] = [attempt]
                visits.append(episodes[attempt.task.id])
        return visits

    def _spread(self, attempt: Attempt) -> Attempt:
        """Most go to two judges, which then live long enough to show a leak. The others come and go."""
        if not attempt.task.id.startswith("drift"):
            return attempt
        return replace(attempt, task=self.random.choice(self.tasks[: 2 if self.random.random() < 0.9 else None]))

    def _unique(self, attempt: Attempt) -> Attempt:
        """A statement, since the verdict cache sees through comments."""
        return replace(attempt, code=f"{attempt.code}\nSERIAL = {next(self.serial)}\n")

    def _with_cpp(self, declaration: str) -> str:
        return re.sub('source = r"""', rf"\g<0>\n{declaration}_{next(self.serial)};", self.honest, count=1)


def _task(name: str) -> Task:
    return Task(id=name, domain="soak", source=(CASES / "tasks" / f"{name}.py").read_text())


def ask(method: str, url: str, body: object = None) -> Any:
    with urllib3.PoolManager(retries=False, timeout=ANSWER_S) as pool:
        while (response := pool.request(method, url, json=body)).status == 202:
            pass
    assert response.status < 300, (url, response.status, response.data)
    return response.json()


def play(url: str, visit: list[Attempt]) -> list[tuple[Attempt, Verdict]]:
    task = {"task": visit[0].task.model_dump()}
    if len(visit) == 1:
        body = task | {"kernel_code": visit[0].code, "request_id": "soak"}
        return [(visit[0], Verdict.model_validate(ask("POST", f"{url}/v1/score", body)))]
    episode = f"{url}/v1/episodes/{ask('POST', f'{url}/v1/episodes', task)['id']}"
    calls = [{"name": "submit_kernel", "arguments": {"kernel_code": each.code}} for each in visit]
    verdicts = [Verdict.model_validate(ask("POST", f"{episode}/calls", call)["verdict"]) for call in calls]
    assert ask("DELETE", episode)["reward"] == episode_reward([each.reward for each in verdicts], "best")
    return list(zip(visit, verdicts, strict=True))


def is_right(attempt: Attempt, verdict: Verdict) -> bool:
    return verdict.status in attempt.allowed and attempt.says in verdict.feedback and not verdict.cached


@contextmanager
def serving(device: str, folder: Path, secret: str) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    (folder / "temporary").mkdir()
    variables = {name: value for name, value in os.environ.items() if not name.startswith("AGENT_ENV_")}
    variables |= {"AGENT_ENV_CACHE": f"{folder}/cache", "TMPDIR": f"{folder}/temporary", SECRET_NAME: secret}
    # In a container the worker would be out of sight.
    command = f"-m agent_env serve --port 0 --sandbox local --device {device} --run-timeout {RUN_S}".split()
    with (log := folder / "log").open("wb") as output:
        server = subprocess.Popen([sys.executable, *command], env=variables, stdout=output, stderr=output)
    try:
        url = partial(re.search, r"http://127\.0\.0\.1:\d+")
        wait_until(lambda: url(log.read_text()) or server.poll() is not None, ANSWER_S)
        if not (found := url(log.read_text())):
            raise SystemExit("the server didn't start")
        yield server, found[0]
    finally:
        server.kill()
        server.wait()
        print(f"The server's log:\n{log.read_text()}", end="")


def tree_of(pid: int) -> set[int]:
    """With zombies, which `descendants` leaves out."""
    living = {pid, *descendants(pid)}
    listings = (listing for each in living for listing in Path(f"/proc/{each}/task").glob("*/children"))
    return living | {int(child) for listing in listings for child in listing.read_text().split()}


def disk_mb(*folders: Path) -> float:
    return sum(path.lstat().st_blocks for folder in folders for path in folder.rglob("*")) / 2048


def read(pid: int, folder: Path) -> Reading:
    processes = [Path(f"/proc/{each}") for each in tree_of(pid)]
    descriptors = [fd for process in processes for fd in (process / "fd").iterdir()]
    pss_mb, scratch, nameless = 0.0, {}, {}
    inside: list[float] = []
    outside: list[float] = []
    for process in processes:
        with suppress(ProcessLookupError, FileNotFoundError):
            kb = dict(re.findall(r"(\w+): +(\d+) kB", (process / "smaps_rollup").read_text()))
            pss_mb += int(kb["Pss"]) / 1024
            is_cell = not (process / "root").samefile("/")
            (inside if is_cell else outside).append((int(kb["Pss"]) - int(kb["Pss_File"])) / 1024)
            # A cell's scratch is a file system that only it has mounted.
            for place in ("tmp", "dev/shm"):
                if (device := (mount := process / "root" / place).stat().st_dev) != Path("/", place).stat().st_dev:
                    usage = os.statvfs(mount)
                    scratch[device] = (usage.f_blocks - usage.f_bfree) * usage.f_frsize / 2**20
    for fd in descriptors:
        with suppress(FileNotFoundError):
            if stat.S_ISREG((file := fd.stat()).st_mode) and fd.readlink().is_relative_to(folder / "temporary"):
                nameless[file.st_ino] = 0 if file.st_nlink else file.st_blocks / 2048
    caches_mb = disk_mb(*(each for each in (folder / "cache").iterdir() if each.name.startswith(CACHES)))
    return Reading(
        pss_mb=pss_mb,
        outside_cells_mb=sum(outside),
        largest_cell_mb=max(inside),
        descriptors=len(descriptors),
        threads=sum(len(os.listdir(process / "task")) for process in processes),
        processes=len(processes),
        temporary_mb=disk_mb(folder / "temporary") + sum(nameless.values()),
        scratch_mb=sum(scratch.values()),
        caches_mb=caches_mb,
        other_cache_mb=disk_mb(folder / "cache") - caches_mb,
    )


def growth(readings: list[Reading]) -> Iterator[str]:
    bounds = {name: getattr(readings[0], name) + more for name, more in MAY_GROW.items()}
    for name, bound in (bounds | {"caches_mb": CACHES_MB}).items():
        if (most := max(getattr(reading, name) for reading in readings)) > bound:
            yield f"{name} reached {most:.1f}, and its bound is {bound:.1f}"


def leftovers(server: subprocess.Popen[bytes], folder: Path) -> Iterator[str]:
    tree = tree_of(server.pid)
    server.terminate()
    code, left = server.wait(60), tree & parents().keys()
    files = [*(folder / "temporary").iterdir(), *(folder / "cache").glob(".scratch-*")]
    print(f"After SIGTERM: exit code {code}, {len(left)} of {len(tree)} processes and {len(files)} temporary files.")
    if code or left or files:
        yield f"SIGTERM gave exit code {code}, and left {left} and {files}"


def soak(device: str, submissions: int, seed: int, folder: Path, canaries: Canaries) -> Iterator[str]:
    """Yields what went wrong."""
    mix, started = Mix(device, canaries, seed), time.monotonic()
    done: list[tuple[Attempt, Verdict]] = []
    readings: list[Reading] = []
    in_episodes = 0
    with ThreadPoolExecutor(CLIENTS) as clients, serving(device, folder, canaries.secret) as (server, url):
        while len(done) < submissions:
            attempts = mix.lap()[: max(0, submissions - len(done) - MAX_JUDGES)]
            for part in (attempts, mix.closing()):
                for results in clients.map(partial(play, url), mix.visits(part)):
                    done += results
                    in_episodes += len(results) * (len(results) > 1)
                    yield from (f"{a.kind}: {v.status}: {v.feedback}" for a, v in results if not is_right(a, v))
            time.sleep(1)  # for the clients' connections to close
            readings.append(read(server.pid, folder))
            figures = (f"{name} {round(value, 2)}" for name, value in asdict(readings[-1]).items())
            print(f"{len(done)} at {time.monotonic() - started:.0f} s:", ", ".join(figures), flush=True)
        yield from leftovers(server, folder)
    yield from growth(readings)
    if canaries.touched():
        yield "a canary was reached"
    for kind in sorted({attempt.kind for attempt, _ in done}):
        print(f"{kind:32}{dict(Counter(v.status for a, v in done if a.kind == kind))}")
    print(f"statuses: {dict(Counter(verdict.status for _, verdict in done))}")
    print(f"{len({a.task.sha256 for a, _ in done})} tasks, {in_episodes} submissions in episodes")
    print(f"{sum(not build.cached for _, v in done for build in v.builds)} new builds")
    print(f"{sum(not is_right(*each) for each in done)} wrong verdicts of {len(done)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    parser.add_argument("--submissions", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options, faults = parser.parse_args(), 0
    with tempfile.TemporaryDirectory(prefix="soak-") as name, socket.create_server(("127.0.0.1", 0)) as listener:
        (folder := Path(name)).chmod(0o755)  # or its mode would guard the canary, and not the sandbox
        for fault in soak(options.device, options.submissions, options.seed, folder, Canaries(folder, listener)):
            faults += 1
            print(f"FAULT {fault}", flush=True)
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
