"""The files in examples/deploy, as far as they can be tried with no cluster."""

import os
import re
import shutil
import subprocess
import sys

import kubernetes_validate
import pytest
import typer.main
import yaml

from agent_env import KernelEnv, cli
from agent_env.sandbox.host.cuda_releases import RELEASES
from agent_env.sandbox.host.local import cache_folder
from tests.kernels import ROOT, behaviour, drift_task, new_canary

DEPLOY = ROOT / "examples/deploy"
OBJECTS = {each["kind"]: each for each in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())}
POD = OBJECTS["Deployment"]["spec"]["template"]


@pytest.mark.parametrize("version", ["1.30", "1.37"])
@pytest.mark.parametrize("kind", OBJECTS)
def test_the_manifest_follows_the_schema_of_kubernetes(kind, version):
    assert kubernetes_validate.validate(OBJECTS[kind], version, strict=True) == version
    misspelt = OBJECTS[kind] | {"spec": OBJECTS[kind]["spec"] | {"replica": 1}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, version, strict=True)


def test_the_manifest_agrees_with_the_command_and_with_itself():
    [container] = POD["spec"]["containers"]
    name, *arguments = container["args"]
    options = typer.main.get_command(cli._app_for([name])).commands[name].make_context(name, arguments).params
    assert options["port"] == container["ports"][0]["containerPort"]
    assert options["drain_timeout"] < POD["spec"]["terminationGracePeriodSeconds"]
    selectors = [OBJECTS["Service"]["spec"]["selector"], OBJECTS["NetworkPolicy"]["spec"]["podSelector"]["matchLabels"]]
    assert selectors == [POD["metadata"]["labels"]] * 2
    assert f"\nUSER {POD['spec']['securityContext']['runAsUser']}\n" in (DEPLOY / "Dockerfile").read_text()


@pytest.mark.slow
def test_the_servers_image_copies_all_that_the_package_is_built_from(tmp_path):
    for sources, target in re.findall(r"^COPY (.*) /(\S+)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE):
        for source in (ROOT / name for name in sources.split()):
            (tmp_path / target).mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, tmp_path / target, symlinks=True, dirs_exist_ok=True)
            else:
                shutil.copy(source, tmp_path / target)
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=tmp_path / "source", check=True)
    [wheel] = tmp_path.glob("source/dist/*.whl")
    shutil.unpack_archive(wheel, tmp_path / "installed", "zip")
    for name in ("sandbox/builder/native/prelude.h", "tasks/graphs/edge_dot.py", "tools/registry.py"):
        assert (tmp_path / "installed/agent_env" / name).exists()


def test_the_docs_and_the_servers_image_name_the_releases_of_cuda():
    page = (ROOT / "docs/deploying.md").read_text()
    assert [value for release in RELEASES for value in release.build_args.values() if value not in page] == []
    assert f"ARG BASE={RELEASES[0].base}\n" in (DEPLOY / "Dockerfile").read_text()


def test_the_slurm_script_serves_until_it_is_signalled(cpu, tmp_path, monkeypatch):
    cpu.machine()
    (command := tmp_path / "agent-env").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m agent_env "$@"\n')
    command.chmod(0o755)
    monkeypatch.setenv("AGENT_ENV_TOKEN", new_canary())
    variables = os.environ | {"SLURM_JOB_ID": "7", "PORT": "0", "LISTEN_ON": "127.0.0.1", "PYTHONPATH": str(ROOT)}
    variables |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "AGENT_ENV_CACHE": str(cache_folder())}
    script = ["bash", DEPLOY / "serve.sbatch", "--device", "cpu"]
    with subprocess.Popen(script, cwd=tmp_path, env=variables, stderr=subprocess.PIPE, text=True) as job:
        try:
            url = next(found[1] for line in job.stderr if (found := re.match(r"Serving at (\S+),", line)))
            with KernelEnv(server=url) as env:
                assert env.score(drift_task(), behaviour()).status == "correct"
        finally:
            job.terminate()
    assert (job.returncode, (tmp_path / "agent-env-7.url").read_text()[:7]) == (0, "http://")
