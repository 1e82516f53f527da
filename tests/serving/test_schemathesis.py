import subprocess
import sys

import pytest

from tests.serving.rig import TOKEN

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.parametrize(
    ("examples", "phases"),
    [(8, "fuzzing"), pytest.param(200, "examples,coverage,fuzzing,stateful", marks=pytest.mark.full)],
)
@pytest.mark.slow
def test_generated_requests_get_documented_answers_and_no_5xx(serve, tmp_path, examples, phases):
    server = serve(token=TOKEN, max_episodes=100_000)
    options = ["--seed", "1", "--max-examples", str(examples), "--phases", phases, "--checks", CHECKS]
    options += ["--header", f"Authorization: Bearer {TOKEN}", "--generation-database", "none"]
    arguments = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", *options]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert server.scorer.scored and max(server.codes()) < 500
