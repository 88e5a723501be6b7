"""Ray's own dashboard, in headless Chromium. `python -m cluster.test_dashboard FILE.png` also saves a screenshot."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from cluster.three_nodes import ISOLATED, eventually, running

SOLVE = "-m ipusim solve mpir -p 24,24,24 -t 2944 --groups 2 --dashboard".split()
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.mark.ray
def test_dashboard_shows_actors_supersteps_and_the_controllers_log():
    pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("there is no chromium on PATH")
    command = [*ISOLATED, sys.executable, "-m", "cluster.test_dashboard"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


@contextmanager
def finished_solve():
    """Gives the dashboard's URL and token. Ctrl-C must then end the solve and all of its Ray."""
    plain = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH")}
    with subprocess.Popen([sys.executable, *SOLVE], env=plain, stderr=subprocess.PIPE, text=True) as solve:
        try:
            log = "".join(iter(lambda: "" if "Ctrl-C" in (line := solve.stderr.readline()) else line, ""))
            assert solve.poll() is None, log
            yield re.search(r"http://\S+", log)[0], Path(re.search("It is in (.*)", log)[1]).read_text()
            processes = psutil.Process(solve.pid).children(recursive=True)
        finally:
            solve.send_signal(signal.SIGINT)
    assert solve.returncode == 0
    eventually(lambda: not running(processes))


def browse(url, token, screenshot):
    from playwright.sync_api import sync_playwright

    def see(text):
        page.get_by_text(re.compile(text)).first.wait_for()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 900, "height": 1200})
        page.set_default_timeout(60_000)
        page.goto(f"{url}/#/actors")
        page.get_by_role("dialog").locator("input").fill(token)
        page.get_by_role("button", name="Submit").click()
        see(r"IPU 0 tiles 0-1471 \[")
        see(r"IPU 1 tiles 1472-2943 \[")

        page.get_by_role("row").filter(has_text=re.compile(r"controller \[")).get_by_role("link").first.click()
        see(r"superstep \d+ .*compute \d+ cycles, slowest tile \d+; exchange \d+ cycles, \d+ bytes")

        page.goto(f"{url}/#/jobs")
        page.get_by_role("link", name="01000000").first.click()
        overview = page.get_by_text("Ray Core Overview")
        overview.locator("xpath=following::*[@data-testid='progress-bar-segment'][1]").click()
        page.get_by_role("row").filter(has_text="IPU 1 tiles").locator("svg").first.click()
        for name in ("superstep 12 compute", "superstep 12 exchange", "superstep 12 sync", r"supersteps 20-\d+ \w"):
            see(name)
        if screenshot:
            corner = overview.bounding_box()
            page.screenshot(
                path=screenshot, full_page=True, clip={"x": 64, "y": corner["y"] - 8, "width": 836, "height": 655}
            )


if __name__ == "__main__":
    with finished_solve() as (url, token):
        browse(url, token, sys.argv[1] if sys.argv[1:] else None)
