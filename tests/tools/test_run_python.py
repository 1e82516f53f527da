from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_env import Limits
from agent_env.sandbox.contract.control import control_code, control_task
from tests.tools.playing import answer, episode_on

OWN_TEST = """
from task import Model, get_inputs
x = get_inputs()[0].to({device!r})
print("agrees:", torch.allclose(ModelNew()(x), Model()(x)))
"""
CLOCKED = "import time\nstart = time.monotonic(); time.sleep(0.5); print(start, time.monotonic())"


def test_an_episode_uses_every_tool(envs, device):
    episode, code = episode_on(envs(device)), control_code(device)
    calls = [
        ("get_gpu_specs", {}, "Instruction sets: " if device == "cpu" else "Languages: CUDA"),
        ("compile_kernel", {"kernel_code": code}, "Compiled without errors."),
        (
            "run_python",
            {"code": code + OWN_TEST.format(device=device)},
            "It ran to its end.\nIt printed:\nagrees: True",
        ),
        ("profile_kernel", {"kernel_code": code}, "Lower bound on this device"),
    ]
    for name, arguments, says in calls:
        step = episode.call(name, arguments)
        print(step.observation, step.cost)
        assert says in step.observation
    assert (episode.submissions_left, episode.reward) == (4, 0)
    assert episode.call("submit_kernel", {"kernel_code": code}).status == "correct"


@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("pass", "It ran to its end. It printed nothing."),
        ("import sys\nif __name__ == '__main__': print('main'); sys.exit(0)", "It ran to its end.\nIt printed:\nmain"),
        ("print(1)\n1 / 0", "ZeroDivisionError: division by zero\n  line 2, in <module>: 1 / 0\nIt printed:\n1"),
        ("\nx = (", "Compile error.\nSyntaxError: '(' was never closed\n  line 2"),
        ("print('x' * 99999, 'end')", "[the start is cut]\nxxx"),
        ("import ctypes\nprint('so far')\nctypes.string_at(0)", "line 3: an access through a null pointer\n"),
        (control_code("cpu").replace("in[i] + 1", "in[j]"), "Compile error.\nline 9: 'j' was not declared"),
    ],
    ids=["silent", "main", "exception", "syntax", "long", "crash", "build"],
)
def test_it_says_how_the_script_ended(cpu, code, says):
    text, _ = answer(cpu, "run_python", code=code)
    assert says in text and len(text) <= 4000


def test_a_script_is_held_to_the_limits(envs):
    env = envs(limits=Limits(run_s=2, memory_mb=1024))
    assert answer(env, "run_python", code="print('up')\nwhile True: pass")[0].endswith("than 2 s.\nIt printed:\nup")
    hog = "import time\nkept = b'x' * (1200 << 20)\ntime.sleep(9)"
    assert answer(env, "run_python", code=hog)[1].status in ("rejected", "timeout")


def test_without_the_gpu_it_is_not_run(compile_only):
    assert answer(compile_only, "run_python", code="print(1)")[0].startswith("Not run. This machine has no GPU")


def test_it_sees_no_inputs_of_a_verdict_and_leaves_nothing_for_the_next_process(cpu):
    code = "import os, task, torch\nprint(sorted(os.listdir()), torch.initial_seed())\nopen('left', 'w').close()"
    seeds = cpu.score(control_task(), control_code("cpu")).seeds
    texts = [answer(cpu, "run_python", code=code)[0] for _ in range(2)]
    assert all("task.py" in text and "left" not in text for text in texts)
    assert not any(str(seed) in text for text in texts for seed in (seeds.inputs, seeds.weights))


def test_scripts_hold_the_device_one_at_a_time(cpu):
    with ThreadPoolExecutor(2) as pool:
        texts = list(pool.map(lambda _: answer(cpu, "run_python", code=CLOCKED)[0], range(2)))
    first, second = sorted([float(word) for word in text.split()[-2:]] for text in texts)
    assert first[1] < second[0]
