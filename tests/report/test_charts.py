"""What the charts hold, read back from their figures and files."""

import io
import itertools
from xml.etree import ElementTree

import matplotlib.colors
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import ipusim as ipu
from ipusim.report import Record, charts
from ipusim.report.charting.scales import MAX_SERIES, fill_style, line_style


def words_of(chart):
    (drawing,) = chart.render("svg")
    return " ".join(ElementTree.fromstring(drawing).itertext())


def sweep_table(series, tiles):
    """Made-up rows, in which nothing fits on the fewest tiles."""
    rows = []
    for number, count in itertools.product(range(series), tiles):
        row = {"config": f"$c_{number}$", "machine": "gc200", "problem": "bridge", "tiles": count, "error": None}
        row |= {"reason": "converged", "converged": True, "has_tolerance": True, "iterations": 9, "cycles": 900}
        row |= {"krylov_iterations": 9, "cycles_per_iteration": 100.0 + number, "device_seconds": (number + 1) / count}
        if count == tiles[0]:
            row |= dict.fromkeys(("iterations", "krylov_iterations", "cycles", "cycles_per_iteration"))
            row |= {"device_seconds": None, "reason": "does not fit", "error": "Tile 0 is too full."}
        rows.append(row)
    return pa.Table.from_pylist(rows)


def test_every_chart_has_its_titles_axes_and_data_and_nothing_is_cut_off(solved, studied):
    everything = charts(solved[2]) | {f"study {name}": chart for name, chart in charts(studied).items()}
    for name, chart in everything.items():
        figure = chart.figure()
        figure.draw_without_rendering()
        assert figure.texts[0].get_text() == chart.title and "poisson" in figure.texts[1].get_text(), name
        plots = [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]
        assert all(axes.get_xlabel() and (axes.get_ylabel() or name == "timeline") for axes in plots), name
        assert figure.legends or name in ("flame", "traffic")
        drawn = figure.get_tightbbox()
        assert min(drawn.x0, drawn.y0) >= 0 and drawn.x1 <= chart.width and drawn.y1 <= figure.get_figheight(), name
        assert pyarrow.csv.read_csv(io.BytesIO(chart.render("csv")[0])).shape == chart.table.shape


def test_the_data_are_the_records(solved):
    _, result, record = solved
    tables = {name: chart.table.to_pydict() for name, chart in charts(record).items()}
    assert sum(tables["lines"]["cycles"]) == sum(tables["flame"]["own_cycles"]) == result.cycles
    assert sum(tables["tensors"]["bytes"]) == max(tables["tile-memory"]["peak_bytes"]) == result.peak_tile_bytes
    assert sorted(tables["convergence"]["residual"]) == sorted(record["residuals"]["residual"].to_pylist())


def test_a_small_spread_among_tiles_takes_few_colours(solved):
    chart = charts(solved[2])["tile-memory"]
    (image,) = chart.figure().axes[0].images
    peaks = solved[2]["tiles"]["peak_bytes"].to_numpy()
    assert np.ptp(image.norm(image.get_array())) == pytest.approx(np.ptp(peaks) / peaks.max())
    assert f"fullest: tile {peaks.argmax()}," in words_of(chart)


def test_a_crowded_sweep_stays_readable():
    chart = charts(sweep_table(12, [64, 256, 1024, 1472]))["summary"]
    figure = chart.figure()
    figure.draw_without_rendering()
    for axes in figure.axes:
        labels = axes.get_xticklabels()
        assert [label.get_text() for label in labels] == ["64", "256", "1,024", "1,472"]
        boxes = [label.get_window_extent() for label in labels]
        assert labels[0].get_rotation() or not any(left.overlaps(right) for left, right in itertools.pairwise(boxes))
    words = words_of(chart)
    assert all(each in words for each in ("bridge", "Does not fit (Tiles: 64): all.", "$c_11$ on gc200"))
    assert "Iterations: some lines coincide" in words


def test_series_and_phases_differ_in_grey():
    shapes = {(style["marker"], style["dashes"]) for style in map(line_style, range(MAX_SERIES))}
    assert len(shapes) == MAX_SERIES >= 12
    for one, other in itertools.combinations(map(fill_style, ("compute", "exchange", "sync", "transfer")), 2):
        greys = [np.dot(matplotlib.colors.to_rgb(fill["facecolor"]), [0.3, 0.59, 0.11]) for fill in (one, other)]
        assert one["hatch"] != other["hatch"] or abs(greys[0] - greys[1]) > 0.4


def test_names_stay_text_in_files(tmp_path, counting):
    ipu.run(counting(2, stage="<b>&$x^$\x07"), record=tmp_path)
    assert "<b>&$x^$\\x07" in words_of(charts(Record.load(tmp_path))["stages"])


def test_only_records_and_studies_have_charts(studied, solved):
    with pytest.raises(ipu.InputError, match="neither"):
        charts(solved[2]["tiles"])
    with pytest.raises(ipu.InputError, match="Only run records"):
        charts(studied, solved[2])
