from types import SimpleNamespace

import pytest

from agent_env import progress


@pytest.mark.parametrize(("first_line_s", "shown"), [(0, [0, 3, 6]), (30, [3, 6])])
def test_a_log_gets_a_line_now_and_then(monkeypatch, capsys, first_line_s, shown):
    clock = [0]
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    with progress.show_progress(8, "{done}/{total} {note}", first_line_s=first_line_s, line_every_s=30) as update:
        for done in range(8):
            update(done, "[fine]")
            clock[0] += 10
    assert capsys.readouterr() == ("", "".join(f"{done}/8 [fine]\n" for done in shown))


def test_a_terminal_gets_a_bar_and_piped_output_stays_in_its_pipe(monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    with progress.show_progress(8, "for a log", first_line_s=0, line_every_s=0) as update:
        update(3, "working")
        print("a result")
    output, bar = capsys.readouterr()
    assert output == "a result\n"
    assert "3/8" in bar and "working" in bar and "for a log" not in bar
