import json
import shutil

import pytest

import ipusim as ipu
from ipusim import report
from ipusim.report import Record
from ipusim.solvers import Poisson

SECTIONS = ["overview", "convergence", "cycles", "timeline", "tiles", "memory", "traffic", "setup"]
COLOURS = """canvas => {
    const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
    return new Set(new Uint32Array(pixels.buffer)).size;
}"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a record's page. The test fails if that logs anything or asks for anything but its own file."""
    page, path, trouble = browser.new_page(), tmp_path / "page.html", []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))

    def open_page(record, other=None):
        report.write_page(record, path, other)
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert not trouble


def sections(page):
    return page.locator("section").evaluate_all("nodes => nodes.map(node => node.id)")


def test_the_page_of_a_solve_on_four_ipus(show, tmp_path):
    result = ipu.solve(Poisson(32, 32, 23), None, "mpir", tiles=4 * 1472, record=tmp_path)
    page = show(Record.load(tmp_path))
    assert sections(page) == SECTIONS
    assert "5,888 tiles of 4 IPUs" in page.inner_text("header") and f"{result.cycles:,}" in page.inner_text("header")
    assert min(canvas.evaluate(COLOURS) for canvas in page.locator("canvas").all()) > 3
    for selector, words in {
        "#timeline canvas": "Superstep",
        "#tiles canvas": "on IPU",
        "#memory canvas": "bytes",
    }.items():
        page.locator(selector).last.hover(position={"x": 70, "y": 60})
        assert words in page.inner_text("#tip")
    lanes = page.locator("#timeline canvas").last
    before = lanes.evaluate("canvas => canvas.toDataURL()")
    page.get_by_role("button", name="Show all").click()
    assert lanes.evaluate("canvas => canvas.toDataURL()") != before
    page.locator(".flame div", has_text="spmv").first.click()
    assert page.locator(".flame div").count() == 4


def test_names_stay_text(show, tmp_path, counting):
    names = ["<script>", "</script><!--<script>", "<img src=x onerror=console.error(1)>\x1b[2J"]

    def fail(_):
        raise ValueError(names[1])

    with pytest.raises(ValueError):
        ipu.run(counting(2, fail, name=names[0], stage=names[2]), record=tmp_path)
    record = Record.load(tmp_path)
    page = show(Record(record.summary | {"problem": f"</title>{names[1]}"}, record.tables))
    assert names[0] in page.inner_text("#memory") and names[2] in page.inner_text("#cycles")
    assert names[1] in page.inner_text("pre.bad") and names[1] in page.title()
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert "\\x1b[2J" in report.summarise(record)


def test_pages_of_comparisons_and_of_records_with_little_in_them(show, solved, tmp_path):
    record = solved[2]
    page = show(report.reprice(record, clock=record.summary["machine"]["clock"] * 2, compute={"divide": 9}), record)
    assert "Device time" in page.inner_text("#comparison")
    page = show(report.fit(Poisson(20, 20, 20), None, "mpir", tiles=1).record)
    assert sections(page) == ["tiles", "memory", "setup"] and "does not fit" in page.inner_text("#tiles")
    with ipu.Program(1) as empty:
        pass
    ipu.run(empty, record=tmp_path)
    assert sections(show(Record.load(tmp_path), record)) == ["comparison", "convergence", "tiles", "memory", "setup"]


def test_the_page_for_16_ipus_with_a_full_timeline_is_under_5_mb(tmp_path):
    ipu.solve(Poisson(46, 32, 16), None, {"type": "CG", "maxIterations": 3}, tiles=16 * 1472, record=tmp_path)
    record = Record.load(tmp_path)
    full = {
        name: record[name].take([row % len(record[name]) for row in range(20_000)])
        for name in ("timeline", "residuals")
    }
    report.write_page(Record(record.summary, record.tables | full), tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 5e6


def test_the_trace_nests_and_adds_up(solved, tmp_path):
    report.write_trace(solved[2], tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    for track in (1, 2):
        slices, stack = [event for event in events if event["ph"] in "BE" and event["tid"] == track], []
        for event in slices:
            if event["ph"] == "B":
                stack.append(event["name"])
            else:
                assert stack.pop() == event["name"]
        times = [event["ts"] for event in slices]
        assert not stack and times == sorted(times) and times[-1] == pytest.approx(solved[1].device_seconds * 1e6)
    assert sum(event.get("args", {}).get("cycles", 0) for event in events) == solved[1].cycles


def test_the_command(solved, tmp_path, command):
    solved[2].save(tmp_path / "a")
    report.reprice(solved[2], exchange={"sync": 5000}).save(tmp_path / "b")
    assert f"{solved[1].cycles:,} cycles" in command("report", "a", "--perfetto", "trace.json").stdout
    assert (tmp_path / "a" / "report.html").is_file() and (tmp_path / "trace.json").is_file()
    lines = command("report", "a", "--compare", "b", "-o", "both.html").stdout.splitlines()
    ratios = {line.split("  ")[0]: line.split()[-1] for line in lines if line}
    assert ratios["Compute time"] == "1.000" and float(ratios["Sync time"]) > 2
    assert "part of a run record" in command("report", "a", "--perfetto", "a/summary.json", status=2).stderr
    assert "where the page goes" in command("report", "a", "--perfetto", "a/report.html", status=2).stderr
    assert "not a run record" in command("report", ".", status=2).stderr
