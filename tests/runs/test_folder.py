import json

import pytest

from agent_env import InputError, SetupError
from agent_env.runs.folder import PAGE, RunReader, RunWriter
from tests.exports.samples import scored
from tests.runs.samples import TASK, episode, verdict

CONFIG = {"model": "m", "sampling": {"temperature": 1.0}}


def test_what_is_written_is_read_back_whole_and_by_group(tmp_path):
    odd = {"role": "assistant", "content": "é \ud83d \x00"}
    written = [episode(f"e{n:03}", verdict(), group_id=f"g{n % 3}", messages=[odd]) for n in range(2 * PAGE + 1)]
    with RunWriter(tmp_path / "a ?#%20", "rollout", CONFIG) as run:
        run.add_task(TASK)
        for each in written:
            run.put(each)
    with RunReader(tmp_path / "a ?#%20") as run:
        assert list(run.episodes()) == sorted(written, key=lambda each: each.group_id)
        assert run.task_of(written[0]) == TASK


def test_a_redone_episode_replaces_the_first(tmp_path):
    for outcome in ("unmeasured", "measured"):
        with RunWriter(tmp_path, "rollout", CONFIG) as run:
            run.put(episode("e", outcome=outcome))
            assert (len(run), run.episode("e").outcome, run.episode("other")) == (1, outcome, None)


def test_a_second_writer_is_refused_and_a_reader_is_not(tmp_path):
    with RunWriter(tmp_path, "rollout", CONFIG) as writer, RunReader(tmp_path) as reader:
        with pytest.raises(InputError, match="another process"):
            RunWriter(tmp_path, "rollout", CONFIG)
        writer.put(episode("e"))
        assert len(reader) == 1


def test_a_changed_config_is_named(tmp_path):
    RunWriter(tmp_path, "rollout", CONFIG).close()
    with pytest.raises(InputError, match=r"sampling\.temperature was 1\.0 and is now 0\.5"):
        RunWriter(tmp_path, "rollout", CONFIG | {"sampling": {"temperature": 0.5}})
    with pytest.raises(InputError, match="written by rollout"):
        RunWriter(tmp_path, "rescore", CONFIG)
    RunWriter(tmp_path, "rollout", CONFIG).close()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="other files"):
        RunWriter(tmp_path, "rollout", CONFIG)
    with pytest.raises(InputError, match="not a run folder"):
        RunReader(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_later_format_and_a_damaged_database_are_named(tmp_path):
    RunWriter(tmp_path, "rollout", CONFIG).close()
    (tmp_path / "run.sqlite").write_text("not a database, though long enough to have a header")
    with pytest.raises(SetupError, match=r"run\.sqlite"), RunReader(tmp_path) as run:
        len(run)
    (tmp_path / "run.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(InputError, match="format 3"):
        RunReader(tmp_path)


def test_a_run_is_resumed_only_on_the_hardware_that_timed_it(tmp_path):
    with RunWriter(tmp_path, "rollout", CONFIG) as run:
        run.put(episode("first", scored(2.0, gpu="H100"), scored("compile_error", gpu="T4")))
    with RunWriter(tmp_path, "rollout", CONFIG) as run:
        with pytest.raises(InputError, match="was timed on H100, and would now be on A100"):
            run.put(episode("other", scored(2.0, gpu="A100")))
        run.put(episode("same", scored(2.0, gpu="H100")))
        assert [each.id for each in run.episodes()] == ["first", "same"]


def test_a_second_kind_of_gpu_in_a_new_run_is_noticed_once(tmp_path, caplog):
    with RunWriter(tmp_path, "rollout", CONFIG) as run:
        for number, gpu in enumerate(["H100", "A100", "A100"]):
            run.put(episode(str(number), scored(2.0, gpu=gpu)))
    assert caplog.messages == ["This run mixes times from H100 and A100, which can't be compared."]
