"""`ipusim report`, and the files that it writes besides the page."""

import json

import pyarrow.csv
import pytest
from release.command import ipusim

from ipusim import report


@pytest.fixture
def two_runs(solved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    solved[2].save("a")
    report.reprice(solved[2], exchange={"sync": 5000}).save("b")


def succeed(*arguments):
    outcome = ipusim("report", *arguments)
    assert outcome.status == 0, outcome.stderr
    return outcome.stdout


def test_a_comparison_leaves_the_first_runs_page(two_runs, solved, tmp_path):
    assert f"{solved[1].cycles:,} cycles" in succeed("a", "--no-downloads", "--perfetto", "trace.json")
    page = (tmp_path / "a" / "report.html").read_bytes()
    lines = succeed("a", "--compare", "b", "--no-downloads").splitlines()
    ratios = {line.split("  ")[0]: line.split()[-1] for line in lines if line}
    assert ratios["Compute time"] == "1.000" and float(ratios["Sync time"]) > 2
    assert (tmp_path / "a" / "report.html").read_bytes() == page
    assert (tmp_path / "a" / "comparison.html").is_file() and (tmp_path / "trace.json").is_file()


def test_the_suffix_of_the_output_chooses_its_format(two_runs, solved, tmp_path):
    succeed("a", "-o", "fig.PNG")
    succeed("a", "--compare", "b", "--chart", "time", "-o", "fig.pdf")
    succeed("a", "--chart", "stages", "-o", "fig.csv")
    assert (tmp_path / "fig.PNG").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "fig.pdf").read_bytes().startswith(b"%PDF")
    assert sum(pyarrow.csv.read_csv("fig.csv")["cycles"].to_pylist()) == solved[1].cycles


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("a --perfetto a/summary.json", "part of a run record"),
        ("a --perfetto a/report.html", "where the page goes"),
        (".", "not a run record"),
        ("a/tiles.parquet", "give its directory"),
        ("a -o fig.jpg", ".svg, .pdf or .png"),
        ("a --chart flame", "-o flame.pdf"),
        ("a --chart flames -o fig.svg", "flame, stages"),
    ],
)
def test_bad_input_is_refused(two_runs, arguments, words):
    outcome = ipusim("report", *arguments.split())
    assert (outcome.status, outcome.stdout) == (2, "") and words in outcome.stderr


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
