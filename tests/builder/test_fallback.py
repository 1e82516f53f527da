"""The fast path alone, since the stock builds that would follow take minutes."""

import contextlib

import pytest

from agent_env.sandbox.builder.fast import build_fast
from agent_env.sandbox.builder.flags import NeedsStock
from agent_env.sandbox.builder.job import BuildJob
from agent_env.sandbox.builder.toolchain import inspect_toolchain
from agent_env.sandbox.contract.builds import BuildRequest
from agent_env.sandbox.host.local import cache_folder
from agent_env.sandbox.worker.headers import Headers
from tests.builder.sources import NOT_THE_SUBMISSIONS_ERROR


@pytest.mark.usefixtures("compile_only")
@pytest.mark.parametrize("name", NOT_THE_SUBMISSIONS_ERROR)
def test_an_error_that_the_split_may_have_caused_is_not_final(name, tmp_path, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    cpp, cuda = NOT_THE_SUBMISSIONS_ERROR[name]
    headers = Headers(inspect_toolchain(), cache_folder() / "headers", None, print)
    job = BuildJob(
        request=BuildRequest(cpp=cpp, cuda=cuda, functions=(), with_cuda=bool(cuda)),
        toolchain=headers.toolchain,
        capability="9.0",
        headers=headers.common,
        main_prelude=headers.prelude(()),
        cuda_prelude=headers.prelude(()),
    )
    with contextlib.chdir(tmp_path), pytest.raises(NeedsStock):
        build_fast(job)
