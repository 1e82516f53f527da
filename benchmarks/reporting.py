"""How long a large run's page takes to write, to load and to use. Run as `python -m benchmarks.reporting`."""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from playwright.sync_api import Page, sync_playwright

from benchmarks.browser import launch
from benchmarks.exporting import measure
from benchmarks.synthetic_runs import write_run

# Timed inside the page, from the click to the frame after the result is there.
CLICK = """async ([target, awaited]) => {
  const started = performance.now();
  document.querySelector(target).click();
  do await new Promise(requestAnimationFrame); while (!document.querySelector(awaited));
  await new Promise(requestAnimationFrame);
  return performance.now() - started;
}"""
STEPS = {
    "open a task": ["#tasks tbody a", "#inner .listing"],
    "sort its episodes": ["#inner thead button", "#inner th:first-child[aria-sort]"],
    "open an episode": ["#inner tbody a", "#inner .submission"],
}


def visit_ms(page: Page, file: Path) -> dict[str, tuple[float, float]]:
    """Wall time and the CPU time of the page's thread. Those of loading count from the start."""
    started = time.monotonic()
    page.goto(file.as_uri(), wait_until="commit")
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")

    def cpu_ms() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return 1000 * next(each["value"] for each in metrics if each["name"] == "ThreadTime")

    page.wait_for_selector("#tasks tbody a")
    spans = {"figures and tasks shown": (1000 * (time.monotonic() - started), cpu_ms())}
    page.evaluate(CLICK, ["#largest a", "#inner .submission"])
    spans["largest speedup shown"] = 1000 * (time.monotonic() - started), cpu_ms()
    page.evaluate(CLICK, ["#inner nav a", "#inner[hidden]"])
    page.wait_for_load_state()
    spans["all episodes loaded"] = 1000 * (time.monotonic() - started), cpu_ms()
    for name, selectors in STEPS.items():
        before = cpu_ms()
        spans[name] = page.evaluate(CLICK, selectors), cpu_ms() - before
    return spans


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=10_000)
    parser.add_argument("--tasks", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        run, file = write_run(Path(scratch, "run"), options.episodes, options.tasks), Path(scratch, "page.html")
        print(f"{options.episodes:,} episodes, {sum(each.stat().st_size for each in run.iterdir()) / 1e6:.0f} MB")
        for name, flags in (("report", []), ("report --html", ["--html", file])):
            print("{:26}{:8.1f} s, {:.1f} CPU s, {:.0f} MB at the peak".format(name, *measure("report", run, *flags)))
        browser, spans = launch(playwright), defaultdict(list)
        for _ in range(options.repeats):
            with browser.new_page() as page:
                for name, milliseconds in visit_ms(page, file).items():
                    spans[name].append(milliseconds)
        for name, milliseconds in spans.items():
            wall, cpu = map(median, zip(*milliseconds, strict=True))
            print(f"{name:26}{wall:8.0f} ms, {cpu:.0f} CPU ms")


if __name__ == "__main__":
    main()
