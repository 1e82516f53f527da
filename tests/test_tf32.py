"""How the choice of TF32 is read, and how it reaches all that depends on it."""

import json
import pickle

import pytest

from agent_env import InputError, KernelEnv, export_run, report_run
from agent_env.env import settings_of
from agent_env.exports import examples
from agent_env.runs.folder import RunWriter
from agent_env.tf32 import tf32_fault, uses_tf32
from agent_env.tools.prompt import prompt_messages
from tests.exports.samples import conversation, scored, transcript, write_run
from tests.kernels import task

SWITCH = "torch.backends.cuda.matmul.allow_tf32"


@pytest.mark.parametrize(
    ("source", "choice"),
    [
        ("ALLOW_TF32 = True", True),
        ("ALLOW_TF32: bool = False", False),
        ("\N{BYTE ORDER MARK}ALLOW_TF32 = True", True),
        ("ALLOW_TF32 = True\nALLOW_TF32 = False", False),
        (f"{SWITCH} = True", True),
        (f"{SWITCH} = torch.backends.cudnn.allow_tf32 = True", True),
        ("import torch.backends.cudnn as dnn\ndnn.allow_tf32 = True", True),
        ("from torch import backends\nbackends.cudnn.conv.fp32_precision = 'tf32'", True),
        ("class Model:\n def __init__(self): torch.set_float32_matmul_precision('high')", True),
        ("from torch import set_float32_matmul_precision as lower\nlower(precision='medium')", True),
        ("with torch.backends.cudnn.flags(allow_tf32=True): pass", True),
        (f"FAST = True\n{SWITCH} = FAST", True),
        (f"ALLOW_TF32 = False\n{SWITCH} = ALLOW_TF32", False),
        (f"ALLOW_TF32 = False\nif ALLOW_TF32: {SWITCH} = True", False),
        (f"if __name__ == '__main__': pass\nelse: {SWITCH} = True", True),
        (f"if __name__ == '__main__':\n {SWITCH} = True\n ALLOW_TF32 = 1", None),
        (f"{SWITCH} = False", None),
        ("torch.backends.fp32_precision = 'ieee'\ntorch.set_float32_matmul_precision('highest')", None),
        ("self.allow_tf32 = True\ntl.dot(a, b, allow_tf32=True)", None),
        (f"# ALLOW_TF32 = True\n'{SWITCH} = True'", None),
        ("ALLOW_TF32 = True\ndef broken(:", None),
        ("ALLOW_TF32 = True\n\0", None),
        ("", None),
    ],
)
def test_a_tasks_choice_wins_over_the_option(source, choice):
    expected = [False, True] if choice is None else [choice, choice]
    assert [uses_tf32(source, option) for option in (False, True)] == expected
    assert tf32_fault(source) is None


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("ALLOW_TF32 = 1", "line 1 must be a literal True or False"),
        ("\nALLOW_TF32 = torch.cuda.is_available()", "line 2 must be a literal"),
        ("ALLOW_TF32, n = True, 3", "literal"),
        ("if fast:\n ALLOW_TF32 = True", "at the top level"),
        ("class Model:\n ALLOW_TF32 = True", "at the top level"),
        (f"ALLOW_TF32 = False\n{SWITCH} = True", "line 2 turns TF32 on"),
    ],
)
def test_a_choice_that_cant_be_read_is_a_fault(source, said):
    assert said in tf32_fault(source)


@pytest.mark.parametrize(
    ("option", "extra", "told"),
    [(False, "", False), (True, "", True), (True, "ALLOW_TF32 = False", False), (False, f"{SWITCH} = True", True)],
)
def test_templates_get_the_value_in_force(option, extra, told):
    settings = settings_of(pickle.loads(pickle.dumps(KernelEnv(tf32=option))))
    system, _ = prompt_messages(task("return x", extra=extra), "cuda", settings.rules, settings.scoring, "{{ tf32 }}")
    assert system["content"] == str(told)


def test_verdicts_give_the_value_in_force(envs):
    env = envs(tf32=True)
    plain, exact, vague = (task("return x @ x", extra=f"{each}\n") for each in ("", "ALLOW_TF32=False", "ALLOW_TF32=0"))
    verdicts = [env.validate(plain), env.validate(exact), env.score(plain, "#" * (1 << 20))]
    assert [(each.status, each.tf32) for each in verdicts] == [
        ("correct", True),
        ("correct", False),
        ("rejected", True),
    ]
    for refused in (env.validate(vague), env.score(vague, "class ModelNew(:")):
        assert refused.status == "task_error" and "ALLOW_TF32" in refused.feedback


def test_a_run_resumes_only_with_the_same_setting(tmp_path):
    off, on = (settings_of(KernelEnv(device="cpu", **each)).for_a_run() for each in ({}, {"tf32": True}))
    for name, config, other in (("off", off, on), ("on", on, off)):
        RunWriter(tmp_path / name, "rollout", config).close()
        with pytest.raises(InputError, match=r"rules\.tf32 was"):
            RunWriter(tmp_path / name, "rollout", other)


def test_exports_and_reports_keep_the_two_kinds_apart(tmp_path):
    """The same two kernels, timed both ways. Pooled, the fastest would be paired with the slowest."""
    timed = [("a", 2.0, False), ("b", 3.0, False), ("a", 8.0, True), ("b", 9.0, True)]
    episodes = [conversation(f"{code}{on}", scored(speedup, tf32=on), codes=[code]) for code, speedup, on in timed]
    run = write_run(tmp_path / "run", episodes)
    manifest = export_run(run, tmp_path / "pairs.jsonl", "dpo")
    rows = [json.loads(line) for line in (tmp_path / "pairs.jsonl").read_text().splitlines()]
    pairs = [[round(row[side]["speedup"]) for side in ("chosen_info", "rejected_info")] for row in rows]
    assert sorted(pairs) == [[3, 2], [9, 8]]
    assert sorted(target.tf32 for target in manifest.targets) == [False, True]
    [warning] = report_run(run).warnings
    assert "pooled" in warning and "against eager with TF32" in warning


def test_a_rebuilt_prompt_has_the_verdicts_value(tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "prompt_messages", lambda *given: prompt_messages(*given, "TF32: {{ tf32 }}"))
    monkeypatch.setattr(examples, "_our_prompt", examples._our_prompt.__wrapped__)
    episode = transcript("a")
    submission = episode.submissions[0].model_copy(update={"verdict": scored(2.0, tf32=True)})
    run = write_run(tmp_path / "run", [episode.model_copy(update={"submissions": (submission,)})])
    export_run(run, tmp_path / "sft.jsonl", "sft")
    assert json.loads((tmp_path / "sft.jsonl").read_text())["messages"][0]["content"] == "TF32: True"


def test_the_prompt_warns_of_tritons_default_only_while_it_is_off():
    def system(extra):
        with KernelEnv(device="cuda") as env:
            return prompt_messages(
                task("return x @ x", extra=extra), "cuda", settings_of(env).rules, settings_of(env).scoring
            )[0]["content"]

    assert "`tl.dot` uses it by default" in system("") and "0.0001 for float32" in system("")
    on = system("ALLOW_TF32 = True")
    assert "tl.dot" not in on and "TF32 is on" in on and "0.004 for float32" in on
