"""The page, in a real browser."""

import io
import re
import shutil

import matplotlib.image
import pyarrow.csv
import pytest

import ipusim as ipu
from ipusim import report
from ipusim.report import Record
from ipusim.solvers import Poisson

SECTIONS = ["overview", "convergence", "cycles", "timeline", "tiles", "memory", "traffic", "setup"]
PHONE = {"width": 360, "height": 740}
# A4 within margins of 1 cm.
PAPER = {"width": 718, "height": 1047}
COLOURS = """canvas => {
    const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
    return new Set(new Uint32Array(pixels.buffer)).size;
}"""
# What the chart that has the focus reads out, from its first value to its last.
READ_ALL = """() => {
    const plot = document.activeElement;
    const said = [];
    for (let key = "Home"; ; key = "ArrowRight") {
        plot.dispatchEvent(new KeyboardEvent("keydown", { key }));
        const text = plot.parentNode.querySelector("output").textContent;
        if (text === said.at(-1)) return said;
        said.push(text);
    }
}"""
CUT_OFF = """() => [...document.querySelectorAll("body *")]
    .filter((node) => node.getBoundingClientRect().right > innerWidth + 1)
    .map((node) => node.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. The test fails if that logs anything or asks for anything but its own file."""
    path = tmp_path / "page.html"
    trouble = []
    pages = []

    def open_page(source, other=None, downloads=False, **device):
        report.write_page(source, path, other, downloads=downloads)
        page = browser.new_page(**device)
        pages.append(page)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("request", lambda each: each.url.startswith((path.as_uri(), "blob:")) or trouble.append(each.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not trouble


def sections(page):
    return page.locator("section").evaluate_all("nodes => nodes.map(node => node.id)")


def readout(page, chart):
    return page.inner_text(f"#chart-{chart} output")


def read_all(page, chart):
    page.focus(f"#chart-{chart} .plot")
    return page.evaluate(READ_ALL)


def numbers_after(label, texts):
    return [float(re.search(rf"{label}([\d.,e+-]+)", text)[1].replace(",", "")) for text in texts]


def test_the_page_of_a_solve_on_four_ipus(show, solved):
    _, result, record = solved
    page = show(record)
    assert sections(page) == SECTIONS
    assert "16 tiles of 4 IPUs" in page.inner_text("header") and f"{result.cycles:,}" in page.inner_text("header")
    assert min(canvas.evaluate(COLOURS) for canvas in page.locator(".plot canvas").all()) > 3
    for chart, words in {"timeline": "Superstep", "tile-memory": "on IPU", "live-memory": "bytes"}.items():
        page.hover(f"#chart-{chart} .plot", position={"x": 90, "y": 30})
        assert words in readout(page, chart)
    page.focus("#chart-flame .plot")
    before = page.locator("#chart-flame canvas").evaluate("canvas => canvas.toDataURL()")
    for key in ("End", "Enter"):
        page.keyboard.press(key)
    assert page.locator("#chart-flame canvas").evaluate("canvas => canvas.toDataURL()") != before


def test_every_value_can_be_read_by_keyboard(show, solved):
    record = solved[2]
    page = show(record)
    reached = set()
    for _ in range(page.locator("a, button, summary, .plot").count()):
        page.keyboard.press("Tab")
        reached.add(page.evaluate("document.activeElement.closest('figure:has(.plot)')?.id"))
    assert len(reached - {None}) == page.locator(".plot").count() == 8

    tiles = record["tiles"].to_pydict()
    assert numbers_after("Peak memory: ", read_all(page, "tile-memory")) == tiles["peak_bytes"]
    assert numbers_after("Cycles: ", read_all(page, "tile-compute")) == tiles["compute_cycles"]
    assert numbers_after("Memory: ", read_all(page, "live-memory")) == record["steps"]["live_bytes"].to_pylist()
    assert sum(numbers_after("· ", read_all(page, "traffic"))) == sum(record["links"]["bytes"].to_pylist())
    residuals = numbers_after("residual: ", read_all(page, "convergence"))
    assert sorted(residuals) == pytest.approx(sorted(record["residuals"]["residual"].to_pylist()), rel=0.006, abs=0)
    phases = re.findall(r"(?:compute|exchange|sync) ([\d,]*\d)", " ".join(read_all(page, "timeline")))
    assert sum(int(cycles.replace(",", "")) for cycles in phases) == record.summary["cycles"]

    page.focus("#chart-traffic .plot")
    for key in ("Home", "ArrowDown", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    assert readout(page, "traffic").startswith("IPU 1 → IPU 2")


def test_a_phone_shows_everything_and_a_tap_reads_a_value(show, solved, studied):
    for source in (studied, solved[2]):
        page = show(source, viewport=PHONE, has_touch=True)
        for more in page.locator(".table > button, summary").all():
            more.tap()
        assert page.evaluate(CUT_OFF) == []
    page.tap("#chart-tile-memory .plot", position={"x": 10, "y": 25})
    assert readout(page, "tile-memory").startswith("Tile 0,")
    page.locator("#chart-tile-memory").get_by_label("Next value").tap()
    assert readout(page, "tile-memory").startswith("Tile 1,")


def test_the_page_prints_whole_and_on_white(show, solved, studied):
    for source in (studied, solved[2]):
        page = show(source, viewport=PAPER, color_scheme="dark")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        page.emulate_media(media="print")
        assert page.evaluate(CUT_OFF) == []
        assert page.locator(":is(tr, pre, canvas, .bar):not(:visible)").count() == 0
        style = page.locator(".bar div").first.evaluate("node => ({ ...getComputedStyle(node) })")
        assert (style["printColorAdjust"], style["color"]) == ("exact", "rgb(26, 33, 48)")


def test_a_chart_is_saved_from_the_page(show, studied):
    page = show(studied, downloads=True)
    assert page.locator(".savers button").count() == 4 * (len(report.charts(studied)) - 1)
    saved = {}
    for suffix in ("svg", "pdf", "png", "csv"):
        with page.expect_download() as download:
            page.get_by_label(f"Save Time per iteration as {suffix.upper()}").press("Enter")
        assert download.value.suggested_filename == f"iteration-time.{suffix}"
        saved[suffix] = download.value.path().read_bytes()
    assert [saved["svg"], saved["pdf"]] == report.charts(studied)["iteration-time"].render("svg", "pdf")
    assert pyarrow.csv.read_csv(io.BytesIO(saved["csv"]))["efficiency"].equals(studied["efficiency"])
    picture = matplotlib.image.imread(io.BytesIO(saved["png"]))
    assert picture.shape[1] > 1600 and 0.8 < picture.mean() < 0.995


def test_the_page_says_which_share_of_a_stage_is_meant(show, solved):
    page = show(solved[2])
    (said,) = [text for text in read_all(page, "flame") if text.startswith("PBiCGStab ·")]
    nested, own = re.search(r"(\S+) with the stages inside it, (\S+) by itself", said).groups()
    rows = [row.split("\t")[:3] for row in page.locator("#chart-stages tr").all_inner_texts()]
    assert rows[0] == ["Stage", "With inner stages", "By itself"]
    assert ["IterativeRefinement › PBiCGStab", nested, own] in rows


def test_the_timeline_has_totals_and_iterations_and_the_maps_their_extremes(show, solved):
    record = solved[2]
    page = show(record)
    page.get_by_role("button", name="Show all").click()
    compute = sum(record["supersteps"]["compute_cycles"].to_pylist()) / record.summary["cycles"]
    assert f"compute {compute:.1%}" in page.inner_text("#chart-timeline")
    page.focus("#chart-timeline .plot")
    for key in ("Home", "ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    assert "after iteration 2 " in readout(page, "timeline")
    assert f"fullest: tile {record.summary['fullest_tile']}," in page.inner_text("#chart-tile-memory")
    assert "busiest: tile" in page.inner_text("#chart-tile-compute")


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
    assert "did not reach its end" in page.inner_text("header")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert "\\x1b[2J" in report.summarise(record)


def test_a_comparison_shows_both_runs_in_every_section(show, solved):
    record = solved[2]
    page = show(record, report.reprice(record, clock=record.summary["machine"]["clock"] / 2))
    assert re.match(r"A is \S+ times as fast as B", page.inner_text(".verdict"))
    for section in ("cycles", "timeline", "tiles", "memory", "traffic"):
        assert {title[:2] for title in page.locator(f"#{section} h3").all_inner_texts()} == {"A:", "B:"}


def test_pages_of_records_with_little_in_them(show, solved, tmp_path):
    plan = report.fit(Poisson(20, 20, 20), None, "mpir", tiles=1, search=False).record
    page = show(plan)
    assert sections(page) == ["tiles", "memory", "setup"] and "does not fit" in page.inner_text("#tiles")
    page = show(solved[2], plan)
    assert "cannot be compared" in page.inner_text(".verdict.bad") and "B / A" not in page.inner_text("#comparison")
    with ipu.Program(1) as empty:
        pass
    ipu.run(empty, record=tmp_path)
    assert sections(show(Record.load(tmp_path))) == ["tiles", "memory", "setup"]


def test_the_page_for_16_ipus_with_a_full_timeline_is_under_5_mb(tmp_path):
    ipu.solve(Poisson(46, 32, 16), None, {"type": "CG", "maxIterations": 3}, tiles=16 * 1472, record=tmp_path)
    record = Record.load(tmp_path)
    full = {
        name: record[name].take([row % len(record[name]) for row in range(20_000)])
        for name in ("timeline", "residuals")
    }
    report.write_page(Record(record.summary, record.tables | full), tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 5e6
