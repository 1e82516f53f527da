"""Whole runs: resuming, concurrency, keys, prompts and options."""

import asyncio
import threading
from typing import get_args

import pytest

from agent_env import InputError, Task
from agent_env.rollouts.options import Endpoint, Policy
from agent_env.rollouts.stops import StopReason
from agent_env.rollouts.summary import RolloutSummary
from agent_env.runs.folder import RunReader
from agent_env.runs.records import Manifest, StoredEpisode, StoredSubmission, Turn
from agent_env.tasks.catalog import task_families
from agent_env.tasks.selection import Filters, select_tasks
from tests.kernels import CASES, ROOT
from tests.rigs.scripted_model import by_turn, chat, error, submit
from tests.rollouts.replies import DONE, PAID, RIGHT, SPECS, WRONG
from tests.runs.samples import TASK

OTHER = Task(id="other", domain="tests", source="class Model: '{{ 7 * 7 }}'\n")


def test_the_summary_counts_the_whole_run(rig):
    script = by_turn(WRONG, RIGHT, DONE)
    summary = rig.run(script=script, tasks=[TASK, OTHER, TASK], samples=3, concurrency=4, reward="kevin")
    assert (summary.episodes, summary.measured, summary.correct, summary.kept) == (6, 6, 6, 0)
    assert (summary.mean_reward, summary.completion_tokens) == (pytest.approx(2.3), 180)
    assert (summary.stop_reasons, summary.statuses) == ({"model_stopped": 6}, {"incorrect": 6, "correct": 6})
    with RunReader(rig.out) as run:
        assert [(each.id, run.task_of(each)) for each in run.episodes()][2:4] == [
            ("other#2", OTHER),
            ("square#0", TASK),
        ]
    with pytest.raises(InputError, match="paid by the reward formula kevin"):
        rig.run(script=script, tasks=[OTHER, TASK], samples=3)
    again = rig.run(script=script, tasks=[OTHER, TASK], samples=3, reward="kevin")
    assert again == summary.model_copy(update={"kept": 6})
    assert (rig.model.received, len(rig.scorer.scored)) == ([], 12)


def test_resuming_redoes_only_what_is_missing_or_unmeasured(rig):
    replies = RIGHT, error(500, "Down."), WRONG, chat(submit("infra_error")), error(401, "No.")
    with pytest.raises(InputError):
        rig.run(*replies, samples=5, submissions=1, retries=0)
    before = rig.episodes()
    summary = rig.run(WRONG, RIGHT, samples=5, submissions=1, concurrency=1, api_key="new", request_timeout_s=5)
    assert (summary.kept, summary.measured, len(rig.model.received)) == (2, 5, 3)
    assert [reward for _, reward in rig.endings()] == [PAID, PAID, 0, PAID, 0]
    assert rig.episodes()[0:3:2] == before[0:3:2]


def test_compiled_only_episodes_are_redone_only_where_there_is_a_gpu(rig):
    for requests in (2, 0):
        assert rig.run(chat(submit("not_run")), DONE, device="cuda").unmeasured == 1
        assert (rig.endings(), len(rig.model.received)) == ([("model_stopped", None)], requests)
    rig.scorer.gpu = "one"
    rig.run(RIGHT, DONE, device=None)
    assert rig.endings() == [("model_stopped", PAID)]


@pytest.mark.parametrize(
    ("change", "names"),
    [
        ({"model": "other"}, "model"),
        ({"samples": 2}, "samples"),
        ({"temperature": 0.5}, "temperature"),
        ({"extra_body": {"top_k": 1}}, "extra_body.top_k"),
        ({"pay": "last"}, "rules.pay"),
        ({"device": "cuda"}, "device"),
        ({"task_template": "{{ source }}"}, "task_template"),
        ({"tasks": TASK.model_copy(update={"source": "edited"})}, "tasks.square"),
        ({"tasks": [TASK, OTHER]}, "tasks.other"),
    ],
)
def test_a_changed_config_is_refused(rig, change, names):
    before = rig.play(DONE)
    with pytest.raises(InputError, match=f"another config: {names} was"):
        rig.run(DONE, **change)
    assert (rig.episodes(), rig.model.received) == ([before], [])


def test_a_second_writer_is_refused_and_the_first_goes_on(rig):
    refusals = []

    def script(_):
        with pytest.raises(InputError) as refusal:
            rig.run(DONE)
        refusals.append(str(refusal.value))
        return DONE

    assert rig.run(script=script).measured == 1
    assert refusals == [f"another process is writing to {rig.out}"]


def test_as_many_episodes_run_at_once_as_asked(rig):
    together, under_way = threading.Barrier(4, timeout=60), []

    def script(_):
        under_way.append(len(rig.model.received) - len(rig.episodes()))
        together.wait()
        return DONE

    assert rig.run(script=script, samples=12, concurrency=4, retries=0).measured == 12
    assert max(under_way) == 4


def test_generation_goes_on_while_a_kernel_is_scored(rig):
    scoring, generated, score = threading.Event(), threading.Event(), rig.scorer.score
    firsts = [SPECS, RIGHT]

    def slow_score(task, code):
        scoring.set()
        assert generated.wait(60)
        return score(task, code)

    def script(body):
        if len(body["messages"]) > 2:
            generated.set()
            return DONE
        if (reply := firsts.pop()) is SPECS:
            scoring.wait(60)
        return reply

    rig.scorer.score = slow_score
    assert rig.run(script=script, samples=2, concurrency=2).correct == 1


def test_it_runs_inside_an_event_loop(rig):
    async def notebook_cell():
        return rig.run(RIGHT, DONE)

    assert asyncio.run(notebook_cell()).correct == 1


def test_no_key_is_stored_or_shown(rig, caplog, monkeypatch):
    keys = [f"sk-{place}-0123456789abcdef" for place in ("variable", "header", "query", "body")]
    monkeypatch.setenv("OPENAI_API_KEY", f"{keys[0]}\r\n")
    options = {
        "base_url": f"{rig.model.url}?key={keys[2]}",
        "headers": {"X-Token": f"Bearer {keys[1]}"},
        "extra_body": {"upstream": {"api_key": keys[3]}},
    }
    echo = " ".join(keys)
    with pytest.raises(InputError) as refusal:
        rig.run(chat(content=keys[0]), error(500, echo), error(401, echo), samples=3, retries=0, **options)
    sent = rig.model.received[0]
    assert (sent.headers["authorization"], sent.headers["x-token"]) == (f"Bearer {keys[0]}", f"Bearer {keys[1]}")
    assert (sent.path, sent.body["upstream"]) == (f"/v1/chat/completions?key={keys[2]}", {"api_key": keys[3]})
    assert rig.episodes()[1].detail == "HTTP 500:" + " [hidden]" * 4
    stored = "".join(file.read_text(errors="replace") for file in rig.out.iterdir())
    assert "0123456789abcdef" not in stored + caplog.text + str(refusal.value)
    assert rig.run(DONE, samples=3, extra_body={"upstream": {"api_key": "rotated"}}).measured == 3


def test_keys_under_other_names_are_hidden_and_settings_are_not(rig):
    keys = [f"{place}-0123456789abcdef" for place in ("own", "hub", "search", "cookie")]
    body = {"user": f"Bearer {keys[0]}", "hf_token": keys[1], "authentication": {"key": keys[2]}, "eos_token": "</s>"}
    options = {"api_key": keys[0], "extra_body": body, "headers": {"Cookie": f"session={keys[3]}; theme=dark"}}
    episode = rig.play(error(500, " ".join(keys)), retries=0, **options)
    config = (rig.out / "run.json").read_text()
    assert "0123456789abcdef" not in config + episode.detail and "</s>" in config


def test_a_password_in_the_url_is_not_shown(rig):
    with pytest.raises(InputError) as refusal:
        rig.run(error(401, "hunter2 is wrong"), base_url=rig.model.url.replace("//", "//me:hunter2@"))
    assert rig.model.url in str(refusal.value) and "hunter2" not in str(refusal.value)


def test_templates_replace_the_prompt_and_a_tasks_text_stays_text(rig):
    template = "\ufeff{{ task_id }} of {{ domain }}, {{ rules.submissions }} tries:\r\n{{ source }}"
    episode = rig.play(DONE, tasks=OTHER, system_template="{{ default }}\nBe brief.", task_template=template)
    system, user = (each["content"] for each in rig.model.bodies[0]["messages"])
    assert system.startswith("You write CPU kernels.") and system.endswith("\nBe brief.")
    assert user == episode.messages[1]["content"] == "other of tests, 4 tries:\nclass Model: '{{ 7 * 7 }}'"


def test_an_empty_system_template_leaves_that_message_out(rig):
    assert [each["role"] for each in rig.play(DONE, system_template="").messages] == ["user", "assistant"]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"task_template": "Optimise {source}"}, "must show the task"),
        ({"task_template": "{{ source }}\nint a[1][1] = {{1;}};"}, "task template, line 2: .* raw"),
        ({"system_template": "{{ gpu }}"}, "'gpu' is undefined. Its variables are task_id"),
        ({"samples": 0}, "samples must be"),
        ({"tasks": []}, "at least one task"),
        ({"tasks": [TASK, OTHER.model_copy(update={"id": TASK.id})]}, "two different tasks"),
        ({"reward": "kelvin"}, "no reward is named"),
        ({"device": None}, "no GPU"),
        ({"concurrency": 0}, "concurrency: .* greater than 0"),
        ({"temperature": float("nan")}, "temperature: .* finite"),
        ({"extra_body": {"n": 4}}, "use the option samples"),
        ({"extra_body": [1]}, "extra_body: .* dictionary"),
        ({"extra_body": {"top_k": float("inf")}}, "extra_body"),
        ({"base_url": "localhost:8000"}, "base_url: it must look like"),
        ({"base_url": "http://localhost:port/v1"}, "base_url: it must look like"),
        ({"base_url": "http://localhost/v1/chat/completions"}, "must end before"),
        ({"api_key": "\u201csk-1\u201d"}, "the API key holds"),
        ({"headers": {"X Y": "1"}}, "header's name"),
    ],
)
def test_a_wrong_option_is_named_before_anything_starts(rig, options, says):
    with pytest.raises(InputError, match=says):
        rig.run(DONE, **options)
    assert not rig.out.exists() and not rig.model.received


def test_a_formula_that_fails_stops_the_run_which_resumes_once_it_is_mended(rig):
    weights = {"incorrect": -1}

    def weighed(verdict):
        return weights[verdict.status]

    with pytest.raises(InputError, match="the reward formula failed on a verdict that is correct: KeyError"):
        rig.run(WRONG, DONE, RIGHT, DONE, samples=2, reward=weighed)
    weights["correct"] = None
    assert rig.run(RIGHT, DONE, samples=2, reward=weighed).measured == 2
    assert rig.endings() == [("model_stopped", -1), ("model_stopped", None)]


def test_tasks_are_chosen_by_id_domain_or_folder():
    def chosen(folder=None, ids=(), domains=()):
        tasks = select_tasks(task_families(folder), ids, "default", Filters(domain=domains), built_in=not folder)
        return [task.id for task in tasks]

    assert {"edge_dot", "rbf_expansion"} < set(chosen())
    assert chosen(ids=["edge_dot", str(CASES / "tasks/row_max.py")]) == ["edge_dot", "row_max"]
    assert chosen(ids=["edge_dot", "rbf_expansion"], domains=["graphs"]) == ["edge_dot"]
    assert chosen(CASES / "tasks", ["row_max", "long_sum"]) == ["row_max", "long_sum"]
    with pytest.raises(InputError, match=r"the domain 'graph'\. The closest: graphs"):
        chosen(domains=["graph"])
    with pytest.raises(InputError, match=r"the id 'rowmax'\. The closest: row_max"):
        chosen(CASES / "tasks", ["rowmax"])


@pytest.mark.parametrize(
    ("page", "records"),
    [
        ("rollouts.md", [Endpoint, Policy, RolloutSummary]),
        ("runs.md", [Manifest, StoredEpisode, StoredSubmission, Turn]),
    ],
)
def test_every_field_and_stop_reason_is_described(page, records):
    names = [name for record in records for name in record.model_fields]
    names += get_args(StopReason) if page == "rollouts.md" else []
    assert [name for name in names if f"`{name}`" not in (ROOT / "docs" / page).read_text()] == []
