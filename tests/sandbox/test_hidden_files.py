"""A submission can't read the tasks, their solutions or the cache, and the image holds the worker alone."""

import ast
import os
import re
import shutil
import sys
from importlib.metadata import packages_distributions
from pathlib import Path
from tempfile import NamedTemporaryFile

import pytest

import agent_env
from agent_env import KernelEnv, list_tasks
from agent_env.sandbox.host import image
from agent_env.sandbox.host.local import cache_folder
from agent_env.sandbox.isolation import view
from tests.kernels import ROOT, SOLUTIONS, behaviour, drift_task, new_canary
from tests.sandbox.test_containment import gets_through

PACKAGE = Path(agent_env.__file__).parent
# In a clone the first two are one file, through a symbolic link.
ANSWERS = [PACKAGE / "tasks/graphs/edge_dot.py", ROOT / "tasks/graphs/edge_dot.py", SOLUTIONS["edge_dot"]]
ANSWERS += [ROOT / "examples/kernels/edge_dot_cpu.py", ROOT / "tests/cases/tasks/edge_dot.py"]
INSTALLED_WITH_TORCH = {"triton", "cuda"}
# Imported only for a submission that has imported them.
OPTIONAL_LANGUAGES = {"tilelang", "cutlass"}


def readable(env, files):
    return [file for file in files if gets_through(env, f"return open({str(file)!r}, 'rb').read()")]


def test_tasks_and_solutions_are_out_of_reach_by_every_path(envs, sandbox):
    assert readable(envs(sandbox="none"), ANSWERS) == ANSWERS
    assert readable(envs(sandbox=sandbox), ANSWERS) == []


def test_nothing_in_the_cache_but_the_headers_can_be_listed(envs, sandbox):
    attempt = f"""
        caches = [Path({str(cache_folder())!r}), Path("/cache")]
        names = {sorted({"builds-1", "verdicts-1", *os.listdir(cache_folder())} - {"headers"})!r}
        return any(succeeds(lambda: os.listdir(cache / name)) for cache in caches for name in names)
    """
    assert gets_through(envs(sandbox="none"), attempt)
    assert not gets_through(envs(sandbox=sandbox), attempt)


@pytest.mark.slow
def test_they_are_hidden_in_a_clone_or_another_copy_that_lies_among_the_libraries(tmp_path, monkeypatch):
    """The copy is as after `pip install .`, for a command that is then run from the clone."""
    (copy := tmp_path / "agent_env/tasks").mkdir(parents=True)
    (copy.parent / "__init__.py").touch()
    tmp_path.chmod(0o755)
    hidden = [*ANSWERS, Path(shutil.copy(ANSWERS[0], copy)), *ROOT.glob(".git/HEAD")]
    shown = [ROOT / "README.md", Path(shutil.copy(ANSWERS[0], tmp_path))]
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{ROOT}:{tmp_path}", prepend=":")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{tmp_path}")
    with KernelEnv(device="cpu", sandbox="local", reuse="builds") as env:
        assert readable(env, shown + hidden) == shown


@pytest.mark.slow
def test_a_language_outside_the_environment_can_be_read_and_the_rest_of_the_path_cannot(tmp_path, monkeypatch):
    (metadata := tmp_path / "site/tilelang-1.0.dist-info/METADATA").parent.mkdir(parents=True)
    metadata.write_text("Name: tilelang\nVersion: 1.0\n")
    files = [tmp_path / "site/tilelang.py", tmp_path / "project/notes.py"]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text("# text")
    tmp_path.chmod(0o755)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(str(file.parent) for file in files), prepend=os.pathsep)
    with KernelEnv(device="cpu", sandbox="local", reuse="builds") as env:
        assert (env.machine().languages["tilelang"], readable(env, files)) == ("1.0", files[:1])


@pytest.mark.slow
def test_a_cache_that_lies_among_the_libraries_is_hidden_too(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(cache_folder()), prepend=":")
    with NamedTemporaryFile("w", dir=cache_folder()) as canary:
        print("a canary", file=canary, flush=True)
        os.chmod(canary.name, 0o644)
        with KernelEnv(device="cpu", sandbox="local", reuse="builds") as env:
            assert readable(env, [Path(canary.name)]) == []
            assert env.score(
                drift_task(), behaviour().replace("torch::Tensor", f"/* {new_canary()} */ torch::Tensor")
            ).reward


def test_debians_nvcc_can_read_its_profile(monkeypatch):
    monkeypatch.setattr(
        os.path, "exists", lambda path, exists=os.path.exists: str(path) == "/etc/nvcc.profile" or exists(path)
    )
    assert Path("/etc/nvcc.profile") in view.readable_paths("c++", Path("/usr"))


def test_the_toolkit_can_be_read_under_its_link_unless_it_holds_packages(tmp_path, monkeypatch):
    (home := tmp_path / "cuda-13.0").joinpath("bin").mkdir(parents=True)
    (link := tmp_path / "cuda").symlink_to(home)
    monkeypatch.setenv("CUDA_HOME", str(link))
    assert {home / "bin", link / "bin"} <= set(view.readable_paths("c++", home))
    assert link / "bin" not in view.readable_paths("c++", tmp_path / "another")
    monkeypatch.syspath_prepend(home / "lib/python3.12/site-packages")
    assert link / "bin" not in view.readable_paths("c++", home)


def test_the_image_holds_no_text_of_a_task_or_a_solution():
    texts = [task.source.encode() for task in list_tasks()] + [path.read_bytes() for path in SOLUTIONS.values()]
    assert len(texts) > 120
    assert [name for name, content in image.context_files().items() if any(text in content for text in texts)] == []


def imports_in(node):
    """Those in functions too, which a start of the worker would not try. Each is a module and a name in it, or None."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, None) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from ((node.module, alias.name) for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports_in(child)


@pytest.fixture(scope="module")
def modules():
    """The image's sources, by their modules' names."""
    return {
        name.removesuffix(".py").removesuffix("/__init__").replace("/", "."): content.decode()
        for name, content in image.context_files().items()
        if name.endswith(".py")
    }


@pytest.fixture(scope="module")
def imports(modules):
    return {each for source in modules.values() for each in imports_in(ast.parse(source))}


def test_the_image_holds_each_module_of_ours_that_it_imports(modules, imports):
    def is_there(module, name):
        if not name or f"{module}.{name}" in modules:
            return module in modules
        return re.search(rf"\b{name}\b", modules.get(module, ""))

    entry = re.search(r'ENTRYPOINT .*"-m", "(.*)"', image.context_files()["Dockerfile"].decode())[1]
    ours = [(entry, "__main__"), *(each for each in imports if each[0].split(".")[0] == "agent_env")]
    assert len(ours) > 100
    assert [each for each in ours if not is_there(*each)] == []


def test_the_dockerfile_installs_each_other_package_that_the_worker_imports(imports):
    """The tests' own image borrows this machine's packages, so it would never lack one."""
    dockerfile = image.context_files()["Dockerfile"].decode().replace("\\\n", " ")
    installed = {"torch", *re.findall(r"[\w-]+", re.search(r"pip install .*", dockerfile)[0].lower())}
    packages = {module.split(".")[0] for module, _ in imports} - {"agent_env", *sys.stdlib_module_names}
    distributions = packages_distributions()
    lacking = [name for name in packages if not installed & {each.lower() for each in distributions.get(name, [name])}]
    assert "pydantic" in packages and set(lacking) <= INSTALLED_WITH_TORCH | OPTIONAL_LANGUAGES
