import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pyseccomp
import pytest

from agent_env.version import VERSION
from tests.kernels import CASES, ROOT, behaviour, drift_task

RELU, CPU_RELU = CASES / "tasks/relu_of_rand.py", CASES / "submissions/cpu_relu.py"


def run(*arguments, program=(sys.executable, "-m", "agent_env"), cwd=ROOT, preexec_fn=None, **variables):
    environment = os.environ | {"AGENT_ENV_SANDBOX": "local"} | variables
    command = [*program, *arguments]
    return subprocess.run(command, cwd=cwd, env=environment, preexec_fn=preexec_fn, capture_output=True, text=True)


@pytest.fixture(autouse=True)
def precompiled(cpu):
    cpu.machine()


def test_score_prints_one_json_document_even_for_a_chatty_submission(tmp_path):
    (file := tmp_path / "my kernel.py").write_text(behaviour("print('{}')\nclass ModelNew(Honest): pass"))
    done = run("score", drift_task(), file, "--device", "cpu", "--json")
    verdict = json.loads(done.stdout)
    assert (done.returncode, verdict["status"], verdict["format"]) == (0, "correct", 1)
    assert verdict["reward"] > 0 and verdict["speedup"] > 0 and verdict["feedback"].startswith("Correct")


def test_the_version_is_shown():
    done = run("--version")
    assert (done.returncode, done.stdout) == (0, f"agent-env {VERSION}\n")


def test_a_wrong_kernel_exits_with_1():
    done = run("score", RELU, CASES / "submissions/cpu_copies.py", "--device", "cpu")
    assert done.returncode == 1
    assert done.stdout.startswith("Incorrect.") and done.stdout.endswith("Reward: 0.000\n")


@pytest.mark.parametrize(
    ("arguments", "variables", "code", "says"),
    [
        (["score", "edge_dot", "nowhere.py"], {}, 2, "can't read nowhere.py: No such file"),
        (["score", "nowhere.py", CPU_RELU], {}, 2, "can't read nowhere.py: No such file"),
        (["score", "edge_dot", CASES], {}, 2, "Is a directory"),
        (["score", "edge_dots", CPU_RELU], {}, 2, "Did you mean edge_dot?"),
        (["score", RELU, CPU_RELU, "--run-timeout", "0"], {}, 2, "--run-timeout must be above 0"),
        (["tasks", "show", "zzz"], {}, 2, "agent-env tasks list"),
        (["tasks", "list", "nowhere"], {}, 2, "not a folder"),
        (["score", RELU, CPU_RELU], {"CXX": "no-such-compiler"}, 3, "no C++ compiler"),
        (["score", RELU, CPU_RELU], {"CXX": "false"}, 3, "compiler doesn't work"),
        (["score", RELU, CPU_RELU], {"AGENT_ENV_CACHE": "/dev/null/cache"}, 3, "can't be written"),
        (["score", RELU, CPU_RELU, "--sandbox", "docker"], {"DOCKER_HOST": "unix:///dev/null"}, 3, "no Docker engine"),
        pytest.param(
            ["score", CASES / "submissions/python_syntax_error.py", CPU_RELU, "--device", "cpu"],
            {},
            4,
            "SyntaxError",
            marks=pytest.mark.alone,  # or it may also say that it waits for the CPU
        ),
    ],
)
def test_a_mistake_gives_one_clear_line(arguments, variables, code, says):
    done = run(*arguments, **variables)
    (line,) = (done.stdout + done.stderr).splitlines()
    assert (done.returncode, says in line) == (code, True), line


def test_an_error_is_json_too():
    assert "nowhere.py" in json.loads(run("score", "edge_dot", "nowhere.py", "--json").stdout)["error"]


def test_where_namespaces_are_forbidden_it_confines_without_them_and_says_so():
    def forbid():
        rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
        rules.add_rule(pyseccomp.ERRNO(1), "unshare")
        rules.load()

    done = run("score", RELU, CPU_RELU, "--device", "cpu", "--json", preexec_fn=forbid)
    assert json.loads(done.stdout)["machine"]["layers"] == ["landlock", "seccomp"]
    assert "namespaces are refused here" in done.stderr


def test_tasks_list_and_show():
    listed = {task["id"]: task["domain"] for task in json.loads(run("tasks", "list", "--json").stdout)}
    assert listed["edge_dot"] == "graphs"
    assert run("tasks", "show", "edge_dot").stdout == (ROOT / "tasks/graphs/edge_dot.py").read_text()


def test_tasks_list_filters_and_show_fills_in_the_sizes():
    filters = ["--domain", "graphs", "--split", "train", "--difficulty", "easy", "--label", "python_loop"]
    listed = json.loads(run("tasks", "list", *filters, "--sizes", "small", "--json").stdout)
    assert "gcn_aggregate@small" in [task["id"] for task in listed]
    assert all(task["domain"] == "graphs" and "python_loop" in task["labels"] for task in listed)
    assert "feat_dim = 40, 5, 12\n" in run("tasks", "show", "gcn_aggregate@small").stdout


def test_tasks_validate_says_why(tmp_path):
    for name in ("always_zero", "relu_of_rand"):
        shutil.copy(CASES / f"tasks/{name}.py", tmp_path)
    done = run("tasks", "validate", tmp_path, "--device", "cpu")
    unfit, fit, total = done.stdout.splitlines()
    assert "all zeros" in unfit and fit.startswith("relu_of_rand: Fit")
    assert (done.returncode, total) == (4, "1 of 2 are fit.")


def test_validate_and_doctor_compile_only_when_a_baseline_is_named(tmp_path):
    (tmp_path / "relu.py").write_text(f"{RELU.read_text()}\ntorch.compile = lambda model: 1 / 0")
    for option, forms in (((), ["eager"]), (("--baseline", "best"), ["eager", "compile"])):
        done = run("tasks", "validate", tmp_path, "--device", "cpu", "--json", *option, AGENT_ENV_BASELINE="")
        assert (done.returncode, list(json.loads(done.stdout)[0]["forms"])) == (0, forms)
    checks = json.loads(run("doctor", "--device", "cpu", "--json", AGENT_ENV_BASELINE="").stdout)
    assert checks[-1]["detail"].startswith("Correct.") and "compile" not in checks[-1]["detail"]
    checks = json.loads(run("doctor", "--device", "cpu", "--json", "--baseline", "eager").stdout)
    assert checks[-1]["detail"].startswith("eager: ")


def test_doctor_scores_a_kernel_or_says_what_to_mend():
    done = run("doctor", "--device", "cpu", "--json")
    assert (done.returncode, json.loads(done.stdout)[-1]["detail"][:8]) == (0, "Correct.")
    done = run("doctor", CXX="no-such-compiler")
    assert (done.returncode, "Install g++" in done.stdout) == (3, True)


def test_the_demo():
    done = run(program=[sys.executable, "-m", "examples.demo"])
    assert done.returncode == 0, done.stderr
    places = [done.stdout.index(text) for text in ("Compile error.", "Incorrect.", "Correct. Speedup")]
    assert places == sorted(places)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_scores_outside_the_checkout(tmp_path, source):
    project = tmp_path / "project"
    shutil.copytree(ROOT, project, symlinks=True, ignore=shutil.ignore_patterns(".*", "tests", "__pycache__"))
    if source == "wheel":
        # By way of the sdist, as a package index would.
        subprocess.run([sys.executable, "-m", "build", "--no-isolation", project], check=True, capture_output=True)
        (wanted,) = project.glob("dist/*.whl")
    else:
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test", "commit", "-m", "all"],
        ):
            subprocess.run(["git", *command], cwd=project, check=True, capture_output=True)
        wanted = f"git+file://{project}"
    # A new environment, which borrows this one's dependencies.
    venv.create(prefix := tmp_path / "venv", symlinks=True)
    (packages,) = prefix.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    install = ["-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed", wanted]
    subprocess.run([prefix / "bin/python", *install], check=True, capture_output=True)
    shutil.rmtree(project)
    assert {Path(path).name for path in packages.glob("*") if "-info" not in path.name} == {"agent_env", "borrowed.pth"}
    assert (packages / "agent_env/sandbox/Dockerfile").exists()
    peek = f"import os\nassert not os.listdir({str(packages / 'agent_env')!r}), 'the tasks can be read'\n"
    (kernel := tmp_path / "kernel.py").write_text(peek + (ROOT / "examples/kernels/edge_dot_cpu.py").read_text())
    done = run(
        "score", "edge_dot", kernel, "--device", "cpu", program=[prefix / "bin/agent-env"], cwd=tmp_path, PYTHONPATH=""
    )
    assert done.stdout.startswith("Correct."), done.stdout + done.stderr
