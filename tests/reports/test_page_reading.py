"""Looking for cheats on the page, and finding one's way about it, in a real browser."""

import re
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

from playwright.sync_api import expect

from agent_env import Task
from agent_env.reports.building import Reporter, report_run
from agent_env.reports.following import follow_runs
from agent_env.runs.folder import RunWriter
from tests.exports.samples import conversation, scored, write_run
from tests.reports.browsing import follow, names
from tests.reports.policies import TASKS, honest, kernel, rejected, training, turning
from tests.runs.samples import TASK

LINES = [f"line_{n} = {n}" for n in range(120)]
CODE = "\n".join(LINES)
MANY_TASKS = [Task(id=f"job/{n:02} #%", domain="tests", source=f"# {n}") for n in range(53)]
MANY = [conversation(f"e{n}", 2.0 + n, task=task) for n, task in enumerate(MANY_TASKS)]


def go(page, address):
    page.goto(f"{page.url.partition('#')[0]}#{address}")


def test_curves_are_drawn_and_a_warning_leads_to_its_episodes(show, tmp_path):
    runs = {"honest": honest, "lazy": turning(11, rejected)}
    page = show(*(write_run(tmp_path / name, training(policy), TASKS) for name, policy in runs.items()))
    own_share = page.locator(".chart", has_text="Own share")
    expect(own_share.locator("figcaption b")).to_have_text(["100%", "0%"])
    before, after = (own_share.locator(".run-1 .dot", has_text=f"step {n}:").bounding_box() for n in (10, 11))
    assert after["x"] > before["x"] and after["y"] > before["y"] + 60
    expect(page.locator(".chart figcaption span")).to_contain_text(["Reward", "no signal", "rejected", "submit_kernel"])
    expect(page.locator(".warning")).to_contain_text("at step 11")
    follow(page, "See one")
    expect(page.locator(".facts")).to_contain_text("Step11")
    expect(page.locator(".submission:focus .status")).to_have_text("rejected")
    page.get_by_role("link", name="with this warning").click()
    expect(page.locator("#inner tbody .status")).to_have_text(["rejected"] * 25)


def test_an_episode_shows_its_reference_its_changes_and_what_was_paid(show):
    edited = "\n".join([*LINES[:20], "token()", *LINES[20:90], *LINES[91:]])
    page = show([conversation("a", rejected(TASK), kernel(TASK, 3), kernel(TASK, 2), codes=[CODE, edited, edited])])
    go(page, "episode/0/a")
    page.get_by_text("The task's reference").click()
    expect(page.locator(".source").first).to_have_text(TASK.source)
    expect(page.locator(".submission:has(.paid) h3")).to_have_text(["Submission 2"])
    expect(page.locator(".diff .added")).to_have_text(["token()"])
    expect(page.locator(".diff .removed")).to_have_text([LINES[90]])
    expect(page.locator(".diff .line")).to_have_count(2 * 7 + 3)
    expect(page.locator("#submission-3")).to_contain_text("the same as in submission 2")


def test_the_diff_of_two_huge_files_is_shown_too(show):
    codes = ["\n".join(f"{name}{n}" for n in range(2100)) for name in "ab"]
    page = show([conversation("a", "incorrect", "incorrect", codes=codes)])
    go(page, "episode/0/a")
    expect(page.locator("summary", has_text="Changes from")).to_contain_text("+2,100")


def test_a_long_line_is_whole_and_hidden_characters_show(show):
    code = "x = " + "1 + " * 200 + "the_end\r\n# a comment\rimport os\ny = '\u202e'"
    page = show([conversation("a", 2.0, codes=[code])])
    go(page, "episode/0/a")
    source = page.locator(".submission .source")
    for width in (390, 1920):
        page.set_viewport_size({"width": width, "height": 900})
        assert source.evaluate("each => each.scrollWidth <= each.clientWidth && each.clientWidth > 0.7 * innerWidth")
    expect(source.locator(".unseen")).to_have_text(["CR", "U+202E"])
    expect(source.locator(".line").nth(2)).to_have_text("import os")


def test_two_runs_have_their_difference_and_tasks_are_sorted_by_it(show):
    def run(correct):
        return [
            conversation(f"{task.id}#{n}", 2.0 if n < count else "incorrect", task=task)
            for task, count in zip(TASKS, correct, strict=False)
            for n in range(4)
        ]

    page = show(run([2, 2, 2, 2, 0]), run([2, 1, 3, 2, 4]))
    expect(page.locator("#change tr", has_text="pass@1")).to_contain_text(re.compile(r"\+20.0 points \[.+\] 5 tasks"))
    expect(names(page)).to_have_text(["task4", "task2", "task0", "task3", "task1"])
    expect(page.locator("#tasks tbody tr").first).to_contain_text("+100 points")


def test_an_error_lands_on_its_submission_and_lists_the_rest(show):
    late = scored("compile_error", cause="a late error")
    page = show([conversation(name, "incorrect", late, "timeout", codes=[CODE] * 3) for name in "abc"])
    follow(page, "a late error")
    expect(page.locator(".feedback", has_text="a late error")).to_be_in_viewport()
    follow(page, "Next →")
    expect(page).to_have_title(re.compile("^b "))
    expect(page.locator(".feedback", has_text="a late error")).to_be_in_viewport()
    follow(page, "All 3 with this error")
    expect(names(page)).to_have_text(["a", "b", "c"])


def test_every_link_of_the_overview_has_a_text_however_few_are_kept(show):
    errors = [conversation(f"x{n}", scored("timeout", cause=f"error {'abc'[n % 3]}")) for n in range(21)]
    page = show([conversation("a", "incorrect"), *errors, conversation("z", 9.0)], texts_per_task=1)
    links = [each.get_attribute("href") for each in page.locator("#overview a[href^='#episode']").all()]
    assert len(links) == 5
    for link in links:
        go(page, link[1:])
        expect(page.locator("#inner h1")).to_have_text(link.split("/")[2])
        expect(page.locator(".submission")).to_have_count(1)
    follow(page, "Report")
    page.get_by_title("List them").first.click()
    assert [name.endswith("no text") for name in names(page).all_text_contents()] == [False] * 5 + [True] * 2


def test_paging_keeps_the_table_on_the_screen_and_the_focus_on_the_button(show):
    page = show(MANY)
    button = page.get_by_role("button", name="Next")
    button.focus()
    for first in (25, 50, 50):
        names(page).last.evaluate("each => each.scrollIntoView({block: 'center'})")
        page.keyboard.press("Enter")
        expect(names(page).first).to_have_text(MANY_TASKS[first].id)
        expect(names(page).first).to_be_in_viewport()
        expect(button).to_be_focused()


def test_back_returns_from_a_header_link_and_from_an_episode_with_the_focus(show):
    page = show(MANY)
    follow(page, "Setup")
    expect(page.locator("#setup")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("h1")).to_be_in_viewport()
    for name in (MANY_TASKS[20].id, "e52"):
        (link := page.locator("#overview").get_by_role("link", name=name, exact=True)).focus()
        page.keyboard.press("Enter")
        expect(page.locator("#inner h1")).to_have_text(name)
        page.go_back()
        expect(link).to_be_focused()
        expect(link).to_be_in_viewport()


def test_the_filter_still_filters_after_another_page_and_after_a_reload(show, tmp_path):
    page = show(MANY)
    page.get_by_label("Find a task").fill("/07")
    (tmp_path / "other.html").write_text("<p>Elsewhere")
    page.goto((tmp_path / "other.html").as_uri())
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(page.get_by_label("Find a task")).to_have_value("/07")
        expect(names(page)).to_have_text([MANY_TASKS[7].id])


def test_a_phone_is_told_of_the_columns_that_it_has_no_room_for(show):
    page = show(MANY[:3], MANY[:3])
    hint = page.locator("#tasks").get_by_text("Scroll sideways")
    expect(hint).to_be_hidden()
    page.set_viewport_size({"width": 390, "height": 800})
    expect(hint).to_be_visible()


def test_a_tasks_address_holds_in_another_report_and_each_view_has_its_title(show, tmp_path):
    page = show(MANY[5:8])
    titles = [page.title()]
    for name in (MANY_TASKS[6].id, "e6"):
        follow(page, name)
        expect(page.locator("#inner h1")).to_have_text(name)
        titles.append(page.title())
    assert titles == ["run0 · kernel report", *(f"{name} · run0 · kernel report" for name in (MANY_TASKS[6].id, "e6"))]
    page.go_back()
    address = page.url.partition("#")[2]
    go(show(write_run(tmp_path / "larger", MANY[:9])), address)
    expect(page.locator("#inner h1")).to_have_text(MANY_TASKS[6].id)


def test_a_broken_address_is_explained(show):
    page = show(MANY[:1])
    for address in ("episode/0/%E0%A4%A", "task/%", "list/0/constructor", "episode/length/a"):
        go(page, address)
        expect(page.locator("#inner section")).to_have_text(f"This report has no such {address.split('/')[0]}.")


def test_a_linked_episode_opens_before_the_rest_has_arrived_and_another_when_it_has(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("agent_env.reports.page.PACK_EPISODES", 1)
    report_run(write_run(tmp_path / "run", MANY), html=tmp_path / "page.html")
    head, mark, tail = (tmp_path / "page.html").read_bytes().partition(b'<template id="pack-1">')
    may_end = threading.Event()

    class SlowFile(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + head + mark + tail[:9])
            may_end.wait(60)
            self.wfile.write(tail[9:])

    with HTTPServer(("127.0.0.1", 0), SlowFile) as server, browser.new_page() as page:
        threading.Thread(target=server.handle_request, daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}", wait_until="commit")
        page.locator("#largest a").first.dispatch_event("click")
        expect(page.locator("#inner h1")).to_have_text("e52", timeout=30_000)
        assert page.evaluate("location.hash = 'episode/0/e1'; document.readyState") == "loading"
        may_end.set()
        expect(page.locator("#inner h1")).to_have_text("e1", timeout=30_000)


def test_a_followed_page_reloads_itself(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("agent_env.reports.following.REST_FOR_EACH_SECOND", 0)
    file = tmp_path / "page.html"
    with RunWriter(tmp_path / "run", "rollout", {}) as run, browser.new_page() as page:
        run.put(MANY[0])
        reports = follow_runs(partial(Reporter, run.folder, file, "default", (), (), None, None), 0.5)
        next(reports)
        page.goto(file.as_uri())
        run.put(MANY[1])
        next(reports)
        expect(names(page)).to_have_count(2, timeout=60_000)
        reports.close()
