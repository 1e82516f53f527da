"""Which cores time and which build, and what one worker does during another's rounds."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import combinations
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_env import KernelEnv, SetupError
from agent_env.cli.machine_checks import check_cores
from agent_env.records import ScoringOptions
from agent_env.sandbox.host import pool
from agent_env.sandbox.host.cores import share_out
from agent_env.sandbox.host.gpus import Gpu
from agent_env.sandbox.host.profile_store import MemoryStore
from agent_env.sandbox.host.topology import Topology, read_topology
from agent_env.sandbox.worker import pause
from agent_env.sandbox.worker.neighbours import Activity, Neighbours
from tests.kernels import behaviour, drift_task
from tests.machines.conftest import Card
from tests.machines.test_gpus import LOST
from tests.rigs.processes import named, parents, slow_to_import, state_of, wait_until


def gpu(place):
    """As a container with this one alone sees it."""
    return Gpu(f"GPU-{place}", 0, place, pci_address=f"0000:{0x1A + place:02x}:00.0")


def machine(physical=64, gpus=8, sockets=2, quota=None, allowed=None):
    """Linux numbers each core's first hyperthread, socket by socket, and then the second ones."""
    cores, each = [[number, number + physical] for number in range(physical)], physical // sockets
    near = [frozenset(n for pair in cores[s * each : (s + 1) * each] for n in pair) for s in range(sockets)]
    on_the_bus = {gpu(place).pci_address: near[place * sockets // gpus] for place in range(gpus)}
    return Topology(cores[:allowed], quota, on_the_bus)


def timing(share):
    return {*share.gpu_judge, *share.gpu_runner}


def test_nothing_builds_on_a_core_that_times_or_on_its_hyperthread():
    topology = machine(8, gpus=2, sockets=1)
    first, second = share_out(topology, [gpu(0), gpu(1)])
    timers = [first.gpu_judge, first.gpu_runner, second.gpu_judge, second.gpu_runner]
    assert [sorted(cores) for cores in timers] == topology.physical[:3:-1]
    assert sorted(first.building) == [0, 1, 2, 3, 8, 9, 10, 11]
    assert not {7, 15} & set(share_out(topology, [])[0].building)


def test_a_small_machine_builds_everywhere():
    assert share_out(Topology([[0], [1]], None, {}), [gpu(0)])[0].building == (0, 1)


def test_containers_with_one_gpu_each_keep_apart_and_near_their_gpus():
    topology = machine()
    shares = [share_out(topology, [gpu(place)])[0] for place in range(8)]
    assert shares == share_out(topology, [gpu(place) for place in range(8)])
    assert len(timers := set().union(*map(timing, shares))) == 32
    for share, near in zip(shares, topology.gpus.values(), strict=True):
        assert (timing(share) <= near, len(share.building), timers & set(share.building)) == (True, 96, set())


def test_without_a_pci_bus_the_device_file_tells_gpus_apart():
    topology = Topology(machine().physical, None, {})
    assert len(set().union(*(timing(share_out(topology, [gpu(place)])[0]) for place in range(8)))) == 32


def test_a_job_with_a_few_cores_of_its_own_keeps_none_for_other_jobs_gpus():
    [share] = share_out(machine(allowed=8), [gpu(5)])
    assert (len(timing(share)), len(share.building)) == (4, 12)


@given(
    allowed=st.integers(1, 64),
    places=st.lists(st.integers(0, 7), min_size=1, unique=True),
    sockets=st.sampled_from([1, 2, 4]),
    quota=st.none() | st.floats(0.1, 200),
)
def test_a_callers_gpus_get_cores_of_their_own_within_its_affinity(allowed, places, sockets, quota):
    topology = machine(sockets=sockets, quota=quota, allowed=allowed)
    shares, cores = share_out(topology, list(map(gpu, places))), {n for pair in topology.physical for n in pair}
    for share in shares:
        assert all(part and set(part) <= cores for part in share.model_dump().values())
        assert len(share.building) <= max(1, quota or len(cores))
        assert len(cores) < 4 * len(places) + 4 or all(timing(other).isdisjoint(share.building) for other in shares)
    assert allowed < len(places) or all(timing(a).isdisjoint(timing(b)) for a, b in combinations(shares, 2))


def test_builds_cannot_spend_the_quota_and_two_pods_build_on_different_cores():
    first, second = (share_out(machine(quota=12.5), [gpu(place)])[0] for place in (0, 1))
    assert (len(first.building), set(first.building) & set(second.building)) == (10, set())


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


V1 = "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/"


@pytest.mark.parametrize(
    ("cgroup", "files", "quota"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 2.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "200000 50000"}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": 300000, "cpu/cpu.cfs_period_us": 100000}, 3),
        (V1, {"cpu/docker/abc/cpu.cfs_quota_us": -1, "cpu/docker/abc/cpu.cfs_period_us": 100000}, None),
    ],
)
def test_the_quota_is_read(tmp_path, cgroup, files, quota):
    write(tmp_path, {"proc/self/cgroup": cgroup} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()})
    assert read_topology(tmp_path).quota == quota


def test_hyperthreads_and_the_gpus_on_the_bus_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 4})
    write(tmp_path / "sys/devices/system/cpu", {f"cpu{n}/topology/thread_siblings_list": "0,4" for n in (0, 4)})
    for bus, vendor, kind in (("1a", "0x10de", "0x030200"), ("05", "0x10de", "0x068000"), ("02", "0x1a03", "0x030000")):
        files = {"vendor": vendor, "class": kind, "local_cpulist": "0-1,4"}
        write(tmp_path / f"sys/bus/pci/devices/0000:{bus}:00.0", files)
    assert read_topology(tmp_path) == Topology([[0, 4], [1]], None, {"0000:1a:00.0": {0, 1, 4}})


def test_each_working_gpus_worker_gets_its_cores_and_jobs_by_the_quota(nvml, monkeypatch, caplog):
    nvml(Card(), LOST, Card())
    monkeypatch.setattr(pool, "read_topology", lambda: machine(quota=16))
    monkeypatch.setattr(pool, "_connect", connect := Mock(side_effect=SetupError))
    workers = pool.LocalPool(ScoringOptions(sandbox="local"), None, MemoryStore())
    for handle in workers.ready():
        with pytest.raises(SetupError):
            handle.machine()
    specs = [call.args[0] for call in connect.call_args_list]
    assert [spec.cores for spec in specs] == share_out(machine(quota=16), [gpu(0), gpu(2)])
    assert ([spec.jobs for spec in specs], "GPU 1 doesn't answer" in caplog.text) == ([8, 8], True)


def test_doctor_says_how_many_cores_to_ask_for():
    assert check_cores(machine(), [gpu(0)]).result == "ok"
    check = check_cores(machine(quota=6), [gpu(0), gpu(1)])
    assert (check.result, "quota of 6" in check.detail, "--cpus-per-task=12" in check.detail) == ("note", True, True)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is no other core")
def test_a_worker_keeps_to_its_callers_cores(sandbox, cpu):
    cpu.machine()
    allowed, (code, name) = os.sched_getaffinity(0), slow_to_import()
    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, allowed)
        os.sched_setaffinity(0, {min(allowed)})
        threads = stack.enter_context(ThreadPoolExecutor())
        threads.submit(stack.enter_context(KernelEnv(device="cpu", sandbox=sandbox)).score, drift_task(), code)
        (discovery,) = wait_until(lambda: named(name))
        assert os.sched_getaffinity(discovery) == os.sched_getaffinity(parents()[discovery]) == {min(allowed)}


@pytest.mark.slow
def test_a_worker_that_may_not_use_the_callers_cores_says_so(monkeypatch):
    monkeypatch.setattr(pool, "read_topology", lambda: Topology([[1023]], None, {}))
    with KernelEnv(device="cpu", sandbox="local") as env, pytest.raises(SetupError, match="taskset -c"):
        env.machine()


@pytest.fixture
def new_worker(tmp_path):
    """A worker's pause, with these processes as its builds."""
    (lock := tmp_path / "lock").touch()
    with ExitStack() as stack:

        def new(builds):
            processes = [subprocess.Popen(["sleep", "600"], start_new_session=True) for _ in range(builds)]
            living = [SimpleNamespace(pid=each.pid, channel=SimpleNamespace(deadline=0.0)) for each in processes]
            paused = pause.Pause(living.copy)
            paused.share_with(Neighbours(stack.enter_context(lock.open()).fileno()))
            paused.watch()
            for process in processes:
                stack.callback(process.communicate)
                stack.callback(process.kill)
            stack.callback(paused.watch)
            stack.callback(living.clear)
            return paused, *living

        yield new


def test_builds_are_still_before_a_neighbours_rounds_begin_and_until_the_last_end(new_worker, monkeypatch):
    monkeypatch.setattr(pause, "NEIGHBOURS_WAIT_S", 60)
    (_, build), (first,), (second,) = new_worker(1), new_worker(0), new_worker(0)
    first.begin(bounded=False)
    began = time.monotonic()
    assert build.channel.grace_s > 0
    wait_until(lambda: state_of(build.pid) == "T")
    second.begin(bounded=False)
    first.end()
    time.sleep(0.1)
    assert state_of(build.pid) == "T"
    paused_s = time.monotonic() - began
    second.end()
    wait_until(lambda: state_of(build.pid) == "S")
    assert paused_s <= build.channel.deadline < paused_s + pause.MAX_PAUSE_S


def test_a_slow_kernel_cannot_hold_up_a_neighbours_builds(new_worker, monkeypatch):
    (_, build), (timer,) = new_worker(1), new_worker(0)
    timer.begin(bounded=True)
    wait_until(lambda: state_of(build.pid) == "T")
    monkeypatch.setattr(pause, "MAX_PAUSE_S", 0)
    timer.watch()
    wait_until(lambda: state_of(build.pid) == "S", seconds=10)


def test_nor_can_its_many_short_bursts_but_the_next_submission_is_paused_for_again(new_worker, monkeypatch, tmp_path):
    monkeypatch.setattr(pause, "time", clock := SimpleNamespace(now=0, monotonic=lambda: clock.now))
    (timer,), announced = new_worker(0), []
    with (tmp_path / "lock").open() as lock:
        for bounded in (True, True, True, False, True):
            timer.begin(bounded)
            announced.append(Neighbours(lock.fileno()).are(Activity.TIMING))
            clock.now += 0.6 * pause.MAX_PAUSE_S
            timer.end()
    assert announced == [True, True, False, True, True]


def test_a_neighbour_that_dies_in_its_rounds_frees_the_builds(new_worker, tmp_path):
    _, build = new_worker(1)
    with (tmp_path / "lock").open() as lock:
        Neighbours(lock.fileno()).announce(Activity.TIMING, True)
        wait_until(lambda: state_of(build.pid) == "T", seconds=10)
    wait_until(lambda: state_of(build.pid) == "S", seconds=10)


def test_a_neighbour_that_hangs_does_not_hold_up_the_rounds(new_worker, tmp_path):
    with (tmp_path / "lock").open() as lock, ThreadPoolExecutor() as threads:
        Neighbours(lock.fileno()).announce(Activity.BUILDING, True)
        try:
            threads.submit(new_worker(0)[0].begin, True).result(10)
        finally:
            lock.close()


def test_one_workers_rounds_pause_anothers_import(cpu, sandbox):
    importing, name = slow_to_import()
    slow = "class ModelNew(Honest):\n    def forward(self, x): return time.sleep(0.1) or super().forward(x)"
    cpu.machine()
    with ThreadPoolExecutor() as threads, KernelEnv(device="cpu", sandbox=sandbox) as other:
        threads.submit(other.score, drift_task(), importing)
        (discovery,) = wait_until(lambda: named(name))
        timed, states = threads.submit(cpu.score, drift_task(), behaviour(slow)), []
        wait_until(lambda: states.append(state_of(discovery)) or timed.done())
        wait_until(lambda: state_of(discovery) == "S", seconds=10)
    assert (timed.result().status, "T" in states) == ("correct", True)
