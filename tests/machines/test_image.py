"""Which CUDA the image is built for, and what its Dockerfile installs."""

import os
import re
import subprocess
import sys
import zipfile
from unittest.mock import MagicMock, Mock

import pytest

from agent_env import InputError, KernelEnv, SetupError
from agent_env.cli import sandbox
from agent_env.sandbox.host import image
from agent_env.sandbox.host.cuda_releases import RELEASES
from tests.machines.conftest import Card, invoke

B200, V100 = Card("NVIDIA B200", (10, 0)), Card("Tesla V100-SXM2-32GB", (7, 0))
RTX_4090 = Card("NVIDIA GeForce RTX 4090", (8, 9))
DOCKERFILE = image.context_files()["Dockerfile"].decode()


@pytest.fixture
def build(monkeypatch):
    """Gives the arguments that reach the engine."""
    monkeypatch.setattr(sandbox, "build_image", engine := Mock(return_value=[]))

    def run(*options):
        if error := invoke("sandbox", "build", *options).exception:
            engine.assert_not_called()
            raise error
        assert all(f"\nARG {name}" in DOCKERFILE for name in engine.call_args.args[0])
        return engine.call_args.args[0]

    return run


@pytest.mark.parametrize(
    ("cards", "driver", "options", "base", "index"),
    [
        ([], "", [], "13.0", ""),
        ([Card()], "580.95.05", [], "13.0", ""),
        ([Card()], "570.172.08", [], "12.6", "cu126"),
        ([Card()], "535.183.01", [], "12.6", "cu126"),
        ([B200], "570.172.08", [], "12.8", "cu128"),
        ([Card(), V100], "580.95.05", [], "12.6", "cu126"),
        ([Card()], "570.172.08", ["--cuda", "13.0"], "13.0", ""),
        ([Card()], "580.95.05", ["--base", "nvidia/cuda:12.6.2-devel-ubuntu24.04"], "12.6.2", "cu126"),
        ([Card()], "570.172.08", ["--base", "lab/debian:12"], "lab/debian", "cu126"),
        ([Card()], "570.172.08", ["--build-arg", "TORCH_INDEX_URL=file:///mirror"], "12.6", "mirror"),
    ],
)
def test_the_driver_and_the_gpus_choose_the_cuda(nvml, build, cards, driver, options, base, index):
    nvml(*cards, driver=driver)
    arguments = build(*options)
    assert (base in arguments["BASE"], arguments["TORCH_INDEX_URL"].rpartition("/")[2]) == (True, index)


@pytest.mark.parametrize(
    ("card", "driver", "options", "says"),
    [
        (Card(), "470.256.02", [], "needs driver 560 or later, and this machine has 470.256.02"),
        (RTX_4090, "550.142", [], "needs driver 560"),
        (RTX_4090, "570.172.08", ["--cuda", "13.0"], "needs driver 580"),
        (RTX_4090, "570.172.08", ["--base", "nvidia/cuda:13.1.0-devel-ubuntu24.04"], "needs driver 580"),
        (B200, "580.95.05", ["--cuda", "12.6"], "can't compile for the NVIDIA B200"),
    ],
)
def test_an_image_that_could_not_run_here_is_not_begun(nvml, build, monkeypatch, card, driver, options, says):
    nvml(card, driver=driver)
    with pytest.raises(SetupError, match=says):
        build(*options)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert build(*options)


@pytest.mark.parametrize("options", [["--cuda", "11.8"], ["--package", "--index-url x"], ["--package", "a\n-e ."]])
def test_a_wrong_option_is_refused(nvml, build, options):
    nvml()
    with pytest.raises(InputError, match=options[0]):
        build(*options)


def test_the_dockerfiles_own_defaults_are_the_best_release():
    assert all(f"ARG {name}{value and '='}{value}\n" in DOCKERFILE for name, value in RELEASES[0].build_args.items())


def test_an_image_that_does_not_suit_the_driver_is_named_before_it_is_started(nvml, monkeypatch):
    built = Mock(tags=[image.image_name()], attrs={"Config": {"Env": ["A=b=c", "CUDA_VERSION=13.0.1"]}})
    monkeypatch.setattr(image, "connect", lambda: MagicMock(images=Mock(list=lambda _: [built], get=lambda _: built)))
    nvml(RTX_4090, driver="570.172.08")
    with KernelEnv(sandbox="docker") as env, pytest.raises(SetupError, match=r"needs driver 580.*sandbox build"):
        env.machine()
    done = invoke("doctor", "--sandbox", "docker")
    assert (done.exit_code, "needs driver 580" in done.output) == (3, True)


def make_index(folder, *wheels):
    """Of empty packages. Each is a name, a version and what it requires."""
    for name, version, *requires in wheels:
        (folder / name).mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(folder / name / (file := f"{name}-{version}-py3-none-any.whl"), "w") as wheel:
            fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
            fields += [f"Requires-Dist: {each}" for each in requires]
            files = {"METADATA": "\n".join(fields), "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true", "RECORD": ""}
            for part, text in files.items():
                wheel.writestr(f"{name}-{version}.dist-info/{part}", text)
        with (folder / name / "index.html").open("a") as page:
            page.write(f'<a href="{file}">{file}</a>')
    return folder.as_uri()


@pytest.mark.slow
def test_torch_comes_from_its_own_index_and_no_package_replaces_it(nvml, build, tmp_path):
    """The Dockerfile's own commands and a real pip, with no engine."""
    usual = ["cachetools", "einops", "filelock", "ninja", "numpy", "pydantic", "pyseccomp", "safetensors", "setuptools"]
    packages = [("vision", "1", "torch"), ("vision", "2", "torch>=100"), ("torch", "100"), ("graphs", "1")]
    pypi = make_index(tmp_path / "pypi", *[(name, "99") for name in (*usual, "torch")], *packages)
    cuda_12 = make_index(tmp_path / "cu126", ("torch", "99+cu126"), ("vision", "1+cu126", "torch"))
    nvml()
    given = ["TORCH=torch==99", f"TORCH_INDEX_URL={cuda_12}", f"PIP_INDEX_URL={pypi}"]
    arguments = build(*(f"--build-arg={each}" for each in given), "--package", "vision", "--package", "graphs >=1, <2")
    folders = [tmp_path / "venv/bin", os.path.dirname(sys.executable), os.defpath]
    variables = arguments | {"PATH": os.pathsep.join(map(str, folders)), "PIP_CONFIG_FILE": os.devnull}
    commands = re.findall(r"^RUN (.*pip install.*)", DOCKERFILE.replace("\\\n", ""), re.MULTILINE)
    for command in (*commands, "pip list --format freeze"):
        printed = subprocess.check_output(command.replace("/opt/agent-env", str(tmp_path)), shell=True, env=variables)
    assert {b"torch==99+cu126", b"vision==1+cu126", b"graphs==1", b"pyseccomp==99"} <= set(printed.split())
