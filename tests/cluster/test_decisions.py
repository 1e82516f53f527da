"""What needs no cluster. None of it may call `ray.init`, which is for `enclosed.py` alone."""

import socket
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from agent_env import InputError, KernelEnv, SetupError
from agent_env.cluster.address import is_same_head, require_listener
from agent_env.cluster.places import MARK, has_mark, places_in
from agent_env.cluster.post import ActorLost
from agent_env.cluster.routing import choose
from agent_env.env import settings_of
from tests.runs.samples import TASK, verdict

TASKS = [f"{number:064x}" for number in range(200)]


def node(name, alive=True, **resources):
    return {"NodeID": name, "NodeManagerAddress": name, "Alive": alive, "Resources": resources}


def post(name, load=0):
    return SimpleNamespace(place=SimpleNamespace(name=name), load=load, room=8)


@pytest.mark.parametrize(
    ("on_gpu", "mark", "expected"),
    [
        (True, {}, {"a/0": 8, "a/1": 8, "b/0": 16, "b/1": 16, "b/2": 16}),
        (False, {}, {"head/0": 2, "a/0": 16, "b/0": 32}),
        (True, {MARK: 2}, {"b/0": 16, "b/1": 16}),
        (True, {MARK: 9}, {"b/0": 16, "b/1": 16, "b/2": 16}),
        (False, {MARK: 2}, {"b/0": 32}),
    ],
)
def test_places_and_their_share_of_the_cores(on_gpu, mark, expected):
    nodes = [node("head"), node("a", GPU=2, CPU=16), node("b", GPU=3, CPU=48, **mark), node("dead", False, GPU=8)]
    assert {place.name: place.jobs for place in places_in(nodes, on_gpu, has_mark(nodes))} == expected


def test_a_node_that_joins_takes_tasks_and_moves_no_others():
    posts, joined = [post(name) for name in "abc"], post("d")
    moves = [(choose(posts, task), choose([joined, *posts], task)) for task in TASKS]
    assert all(after is before or after is joined for before, after in moves)
    assert 30 < sum(after is joined for _, after in moves) < 70


def test_a_task_leaves_home_only_when_that_is_much_busier():
    posts = [post(name) for name in "ab"]
    home = choose(posts, TASKS[0])
    stays = []
    for home.load in (2, 3):
        stays.append(choose(posts, TASKS[0]) is home)
    assert (stays, choose([post("full", load=8)], TASKS[0])) == ([True, False], None)


def test_a_submission_is_tried_again_on_another_actor_than_the_one_that_died(monkeypatch):
    def score(task, code, alone, shunned):
        if "dying" not in shunned:
            raise ActorLost("dying", "out of memory", had_begun=True)
        return verdict("correct", task=task), "sound"

    monkeypatch.setattr("agent_env.cluster.scorer.Fleet", lambda *_, **__: Mock(score=score, jobs=1))
    with KernelEnv(ray="auto", reuse="none") as env:
        assert env.score(TASK, "pass").status == "correct"


@pytest.mark.parametrize("address", ["", "local", "head", "ray://head:10001", "http://head:8265", "head:99999", True])
def test_a_wrong_address_is_refused(address):
    with pytest.raises(InputError, match="HOST:PORT"):
        KernelEnv(ray=address)


def test_a_server_and_a_cluster_are_refused_together():
    with pytest.raises(InputError, match="not both"):
        KernelEnv(server="http://127.0.0.1:1", ray="auto")


def test_a_run_may_be_resumed_on_a_cluster():
    assert settings_of(KernelEnv(ray="auto")).for_a_run() == settings_of(KernelEnv()).for_a_run()


def test_a_head_is_known_by_any_of_its_names():
    named = ["localhost:6379", "10.0.0.1:6379", "10.0.0.2:6379", "10.0.0.1:6380"]
    assert [is_same_head(each, "10.0.0.1:6379") for each in named] == [True, True, False, False]


def test_a_head_that_is_down_is_named():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(SetupError, match=r"no Ray cluster answers at 127\.0\.0\.1"):
            require_listener(f"127.0.0.1:{unheard.getsockname()[1]}")


def test_without_the_extra_it_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(SetupError, match=r"\.\[ray\]"):
        KernelEnv(ray="auto").machine()
