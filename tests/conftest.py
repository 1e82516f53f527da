import os
import signal
from contextlib import ExitStack

import pytest
from hypothesis import settings

from agent_env import KernelEnv, SetupError
from agent_env.sandbox.builder.toolchain import find_cuda_home
from agent_env.sandbox.host.gpus import visible_gpus
from tests.kernels import SECRET_NAME, new_canary

pytest_plugins = ["tests.rigs.parallel", "tests.rigs.quick"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ[SECRET_NAME] = new_canary()
# A shell's background jobs ignore SIGINT, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# A verdict from an earlier run of the tests would prove nothing.
os.environ["AGENT_ENV_REUSE"] = "builds"
# Compiling a reference takes many times as long as most tests, so those about baselines name theirs.
os.environ["AGENT_ENV_BASELINE"] = "eager"


def pytest_addoption(parser):
    parser.addoption("--require-docker", action="store_true", help="fail the Docker tests instead of skipping them")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not visible_gpus():
        pytest.skip("no GPU")


@pytest.fixture(scope="session")
def lacking_docker(request):
    return pytest.fail if request.config.getoption("--require-docker") else pytest.skip


@pytest.fixture(scope="session")
def envs():
    """Gives one warm environment for each set of options."""
    made = {}
    with ExitStack() as stack:

        def env(device="cpu", sandbox="local", **options):
            options.setdefault("reuse", "builds")
            key = repr((device, sandbox, options))
            if key not in made:
                made[key] = stack.enter_context(KernelEnv(device=device, sandbox=sandbox, **options))
            return made[key]

        yield env


@pytest.fixture(scope="session")
def cpu(envs):
    return envs()


@pytest.fixture(scope="session")
def compile_only():
    """The cuda target as on a machine with no GPU."""
    if not find_cuda_home():
        pytest.skip("no nvcc")
    with KernelEnv(device="cuda", sandbox="local", reuse="builds") as env:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
            env.machine()
        yield env


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def reference_of(tmp_path, monkeypatch):
    """As a judge holds it, less the settings that would outlast the test."""
    import torch

    from agent_env.sandbox.judge import reference as reference_module
    from agent_env.sandbox.judge.tensor_file import StoredTensors
    from tests.kernels import task

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reference_module, "apply_numeric_policy", lambda *_: None)
    monkeypatch.setattr(reference_module, "allow_tf32", lambda *_: None)

    def build(forward, weights=None, recorded=None, **parts):
        stored = StoredTensors(weights or {}, recorded or {})
        return reference_module.Reference(task(forward, **parts).source, "cpu", False, stored=stored)

    with torch.no_grad():
        yield build


@pytest.fixture(scope="session")
def engine(cpu, lacking_docker):
    """A client of the Docker engine, which has the light image."""
    from agent_env.sandbox.host import image

    try:
        client = image.connect()
    except SetupError as error:
        lacking_docker(f"the Docker tests need an engine: {error}")
    from tests.rigs import light_image

    if light_image.UNBORROWABLE:
        lacking_docker(light_image.WHY_UNBORROWABLE)
    cpu.machine()  # precompiles the headers that the image borrows
    with pytest.MonkeyPatch.context() as patch:
        light_image.use(patch.setattr)
        light_image.load_into(client)
        yield client
        client.images.remove(image.image_name(), force=True)


@pytest.fixture(params=["local", "docker"])
def sandbox(request):
    if request.param == "docker":
        request.getfixturevalue("engine")
    return request.param


@pytest.fixture
def scorer():
    from tests.rollouts.named_scorer import NamedScorer  # late, since it needs all that the command line does

    with (scorer := NamedScorer()).installed():
        yield scorer
