"""What needs no cluster. None of it may call `ray.init`, which is for `enclosed.py` alone."""

import socket
import sys

import pytest

from agent_env import InputError, KernelEnv, SetupError
from agent_env.cluster.address import is_same_head, require_listener
from agent_env.cluster.places import MARK, has_mark, places_in
from agent_env.env import settings_of


def node(name, alive=True, **resources):
    return {"NodeID": name, "NodeManagerAddress": name, "Alive": alive, "Resources": resources}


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
