"""A client and a server of different releases."""

from typing import get_args

import pytest

from agent_env import InputError, KernelEnv, rescore
from agent_env.records import BaselineMode
from agent_env.remote.wire import ServerInfo
from agent_env.runs.folder import RunReader
from tests.exports.samples import conversation, write_run
from tests.kernels import task
from tests.release_0_1_0 import written
from tests.runs.samples import TASK, attribution, bound, timing, verdict


@pytest.mark.parametrize("mode", get_args(BaselineMode))
def test_every_baseline_reaches_a_new_client_whole_and_an_old_one_in_words_that_it_knows(server, mode):
    judged = verdict(baseline_mode=mode, eager=timing(4000), attribution=attribution(), bound=bound(1), feedback="Ok.")
    server.scorer.score = lambda *_: judged
    answer = server.score("correct").json()
    assert repr(answer["baseline_mode"]) in written("routes.json")["POST /v1/score"]["answers"]["200"][".baseline_mode"]
    assert (answer["baseline_graph"], answer["speedup_over_eager"]) == (mode.endswith("_graph"), 8)
    with KernelEnv(server=server.url) as env:
        assert env.score(TASK, "correct").model_copy(update={"payment": None}) == judged


def test_a_server_names_no_limit_that_an_old_client_would_refuse(server):
    """It ignores a new field anywhere else."""
    known = written("routes.json")["GET /v1/info"]["answers"]["200"]
    limits = server.get("/v1/info").json()["terms"]["limits"]
    assert [name for name in limits if f".terms.limits.{name}" not in known] == []


def test_a_server_that_would_ignore_a_tensor_file_is_not_asked(server):
    service = server._server._service
    service.info = ServerInfo(**service.info.model_dump(exclude={"judge_rules"}))
    with KernelEnv(server=server.url) as env:
        judged = env.score(task("return x", extra='TENSOR_FILE = "kept.safetensors"'), "correct")
    assert (judged.status, judged.reward) == ("infra_error", None) and "tensor file" in judged.cause


def test_a_run_is_marked_with_the_rules_of_its_server_and_keeps_to_them(server, tmp_path, caplog):
    source = write_run(tmp_path / "in", [conversation("a", 2.0, codes=["correct"])])
    service = server._server._service
    upgraded, service.info = service.info, ServerInfo(**service.info.model_dump(exclude={"judge_rules"}))
    with KernelEnv(server=server.url) as env:
        rescore(env, source, out=tmp_path / "run")
    with RunReader(tmp_path / "run") as run:
        assert run.manifest.judge_rules == 1 and "The server judges by version 1" in caplog.text
    service.info = upgraded
    with KernelEnv(server=server.url) as env, pytest.raises(InputError, match="version 1 of the judge's rules"):
        rescore(env, source, out=tmp_path / "run")
