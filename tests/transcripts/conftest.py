import pytest

from agent_env import KernelEnv
from agent_env.transcripts.rescoring import rescore
from tests.transcripts.samples import episodes_in, write_rows


@pytest.fixture
def rescored(scorer, tmp_path):
    def rescored(*rows, paths=tmp_path / "logs.jsonl", out=tmp_path / "run", device="cpu", **options):
        scorer.scored.clear()
        if rows:
            write_rows(paths, *rows)
        with KernelEnv(device=device) as env:
            rescore(env, paths, out=out, **options)
        return episodes_in(out)

    return rescored
