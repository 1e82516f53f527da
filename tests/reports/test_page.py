"""The page, in a real browser."""

import base64
import gzip
import re

import pytest
from playwright.sync_api import expect

from agent_env import Task
from agent_env.records import Seeds
from agent_env.reports.building import report_run
from benchmarks import synthetic_runs
from tests.exports.samples import OTHER_TASK, code_of, conversation, scored, transcript, write_run
from tests.reports.browsing import follow, names

MARKUP = """</script><!--<script>window.hit = 1</script><img src=x onerror="window.hit = 1">&amp; '"{{ x }}%/#"""
EPISODES = [
    conversation("a", scored("compile_error", cause="line 2: no such name"), 4.0),
    conversation("b", 0.5),
    conversation("c", "infra_error"),
    conversation("d", 30.0, task=OTHER_TASK),
    transcript("e", "incorrect", draft=True, repair="unique"),
]


def test_from_a_task_to_an_episodes_turns_code_and_feedback(show):
    page = show(EPISODES)
    expect(page.locator("#counts b")).to_have_text(["4", "1", "0", "4.00\N{MULTIPLICATION SIGN}"])
    expect(page.locator(".bar i")).to_have_count(3)
    expect(page.locator(".bar.slower i")).to_have_count(1)
    follow(page, "square")
    expect(names(page)).to_have_text(["a", "b", "c", "e"])
    follow(page, "a")
    expect(page.locator("#inner h2")).to_have_text(["Turn 1", "Turn 2", "Turn 3"])
    expect(page.locator(".submission .status")).to_have_text(["compile_error", "correct"])
    expect(page.locator(".feedback")).to_contain_text(["line 2: no such name", "Speedup 4.00x"])
    assert page.locator(".submission .source").all_text_contents() == [code_of("a", n).rstrip() for n in (0, 1)]
    page.get_by_text("Reasoning").last.click()
    expect(page.get_by_text("a thinks 1")).to_be_visible()
    follow(page, "Next →")
    expect(page.locator("#inner h1")).to_have_text("b")
    page.reload()
    expect(page.locator(".submission .status")).to_have_text(["correct"])


def test_a_transcript_shows_its_reference_and_its_repair(show):
    page = show(EPISODES)
    follow(page, "square")
    follow(page, "e")
    expect(page.locator("#inner summary")).to_have_text(["The task's reference", "Code", "The code as it was written"])
    expect(page.locator(".submission header")).to_contain_text("Draft, never submitted")


def test_sorting_and_filters_survive_a_visit_to_an_episode(show):
    page = show([*EPISODES, *(conversation(f"x{n}", 100.0 + n) for n in range(30))])
    page.get_by_role("button", name="Best").click()
    expect(names(page)).to_have_text(["square", "cube"])
    follow(page, "square")
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_text("26 to 34 of 34")).to_be_visible()
    page.get_by_label("Any result").select_option("correct")
    page.get_by_label("Find an episode").fill("B")
    follow(page, "b")
    expect(page.locator("#inner h1")).to_have_text("b")
    page.go_back()
    expect(names(page)).to_have_text(["b"])


def test_markup_stays_text(show, tmp_path):
    task = Task(id=MARKUP, domain="tests", source=MARKUP)
    results = scored("runtime_error", task, cause=MARKUP + "\ud83d"), scored(2.0, task, gpu=MARKUP)
    fields = dict.fromkeys(["model", "stop_reason", "detail", "source", "match_evidence"], MARKUP)
    episode = conversation(MARKUP, *results, task=task, codes=[MARKUP] * 2, **fields)
    episode.messages[2]["content"] = episode.messages[3]["content"] = MARKUP
    hostile = write_run(tmp_path / "<img src=x>", [episode], [task], config={MARKUP: MARKUP})
    page = show(hostile, EPISODES)
    for link in (".errors a.mono", ".largest a", "#tasks tbody a"):
        page.locator(link).first.click()
        expect(page.locator("#inner h1")).to_have_text(MARKUP)
        if link != "#tasks tbody a":
            expect(page.locator(".source, .prose")).to_have_text([MARKUP] * 4)
        assert page.locator("img, main script").count() == 0 and page.evaluate("window.hit") is None
        follow(page, "Report")


@pytest.mark.parametrize("runs", [[[]], [EPISODES[:1]], [EPISODES[2:3]], [EPISODES, [], EPISODES[1:3]]])
def test_any_runs_fit_a_phone(show, runs):
    page = show(*runs)
    page.set_viewport_size({"width": 360, "height": 700})
    assert not re.search(r"\b(NaN|None|undefined|null)\b", page.inner_text("body"))
    for link in ("square", "a" if EPISODES[0] in runs[0] else "c") if runs[0] else ():
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        follow(page, link)
        expect(page.locator("#inner h1")).to_have_text(link)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_runs_stand_side_by_side_on_one_axis(show):
    page = show(EPISODES, [conversation("a", 900.0)])
    expect(page.locator("#funnel tbody tr").first.locator("b")).to_have_text(["4", "1"])
    first, second = (plot.locator(".tick").all_text_contents() for plot in page.locator(".plot").all())
    assert first == second
    follow(page, "square")
    page.get_by_label("Any run").select_option("run1")
    follow(page, "a")
    expect(page.locator(".feedback")).to_contain_text("900.00x")


def test_it_follows_the_readers_colour_scheme(show):
    page, brightness = show(EPISODES), {}
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        brightness[scheme] = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert brightness["dark"] < 64 < 192 < brightness["light"]


def test_text_that_was_left_out_and_a_wrong_address_are_explained(show):
    page = show(EPISODES, texts_per_task=0)
    follow(page, "b")
    expect(page.get_by_text("left out of the page")).to_be_visible()
    page.goto(page.url + "nothing")
    expect(page.get_by_text("no such episode")).to_be_visible()


@pytest.mark.parametrize("episodes", [300, pytest.param(10_000, marks=pytest.mark.full)])
def test_a_large_run_draws_little_and_every_pack_is_in_reach(show, tmp_path, episodes):
    page = show(synthetic_runs.write_run(tmp_path / "large", episodes))
    assert page.locator("template[id^=pack]").count() > 1 and page.locator("main *").count() < 3000
    for name in ("edge_dot_0/0", "rbf_expansion_97/2"):
        page.goto(f"{page.url.split('#')[0]}#episode/0/{name.replace('/', '%2F')}")
        expect(page.locator("#inner h1")).to_have_text(name)
        expect(page.locator("#inner pre").first).to_contain_text(f"# {name.split('/')[0].split('_')[-1]}")


def test_seeds_stay_in_the_run(tmp_path):
    run = write_run(
        tmp_path / "run", [conversation("a", scored(2.0, seeds=Seeds(weights=918273645, inputs=546372819)))]
    )
    report = report_run(run, html=(file := tmp_path / "page.html"))
    [pack] = re.findall(r'id="pack-\d+">([^<]*)', file.read_text())
    everything = report.model_dump_json() + file.read_text() + gzip.decompress(base64.b64decode(pack)).decode()
    assert "a thinks 0" in everything and not re.search("918273645|546372819", everything)
