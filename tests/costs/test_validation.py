"""The validation workloads compute what they claim, and predict the published measurements."""

import json
import re
import runpy
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import ipusim
from ipusim.validation import (
    Case,
    compare,
    dense,
    is_covered,
    library,
    loops,
    predict,
    read_cases,
    stencils,
    tables,
    why_left_out,
)
from ipusim.validation.blur import blur_program
from ipusim.validation.cases import ESTIMATES
from ipusim.validation.comparison import family_of
from ipusim.validation.convolution import convolution_program
from ipusim.validation.stencils import ALPHA, stencil_program

SHARED = Path(__file__).parents[3] / "shared" / "data"
SMALL = ipusim.Machine.load("gc200", tiles_per_ipu=12)


def in_blocks(values, blocks):
    boxes = (
        tuple(map(slice, corner, corner + size)) for corner, size in zip(blocks.corners, blocks.sizes, strict=True)
    )
    return np.concatenate([values[box].reshape(-1) for box in boxes])


def run_as_estimated(program, inputs):
    result = ipusim.run(program, inputs)
    assert ipusim.estimate(program).cycles == result.cycles
    return result


@pytest.mark.parametrize(("grid", "ipus"), [((31, 45), 2), ((5, 4), 1), ((13, 16, 21), 3)])
def test_heat_equals_a_convolution(grid, ipus):
    program, blocks = stencil_program(SMALL, ipus, grid, 3, stencils.HEAT, "vectors")
    u = np.random.default_rng(0).random([n - 2 for n in grid], np.float32)
    result = run_as_estimated(program, {"u": in_blocks(u, blocks)})
    for _ in range(3):
        u = u + ALPHA * ndimage.laplace(u, mode="constant")
    np.testing.assert_allclose(result["u"], in_blocks(u, blocks), rtol=1e-5)


def test_diffusion_equals_differences_of_order_four():
    program, blocks = stencil_program(SMALL, 2, (13, 11, 21), 2, stencils.DIFFUSION, "plain")
    u = np.random.default_rng(0).random((9, 7, 17), np.float32)
    result = run_as_estimated(program, {"u": in_blocks(u, blocks)})
    weights = np.array([-1, 16, -30, 16, -1]) / 12
    for _ in range(2):
        axes = enumerate(stencils.SPACINGS)
        u = u + ALPHA * sum(ndimage.convolve1d(u, weights, axis, mode="constant") / h**2 for axis, h in axes)
    np.testing.assert_allclose(result["u"], in_blocks(u, blocks), rtol=1e-5)


def test_the_cardiac_model_follows_its_equations():
    program, blocks = stencil_program(SMALL, 1, (14, 17), 1, stencils.ALIEV_PANFILOV, "plain")
    e, r = np.random.default_rng(0).random((2, 12, 15), np.float32)
    result = run_as_estimated(program, {"u": in_blocks(e, blocks), "recovery": in_blocks(r, blocks)})
    de = 0.5 * ndimage.laplace(e, mode="constant") - 8 * e * (e - 0.1) * (e - 1) - e * r
    dr = -(0.01 + 0.07 * r / (0.3 + e)) * (r + 8 * e * (e - 1.1))
    np.testing.assert_allclose(result["u"], in_blocks(e + 0.01 * de, blocks), atol=1e-6)
    np.testing.assert_allclose(result["recovery"], in_blocks(r + 0.01 * dr, blocks), atol=1e-6)


@pytest.mark.parametrize("unroll", [1, 12])
def test_the_quadrature_gives_pi(unroll):
    result = run_as_estimated(loops.pi_program(SMALL, 5, 100, unroll), {})
    assert result["sums"].sum() / 500 == pytest.approx(np.pi, rel=1e-5)


def test_the_vector_updates_equal_numpy():
    x, y = np.random.default_rng(0).random((2, 50), np.float32)
    rotated = run_as_estimated(loops.rotation_program(SMALL, 50, ipusim.float32), {"x": x, "y": y})
    np.testing.assert_allclose(rotated["x"] + 1j * rotated["y"], (x + 1j * y) * (0.6 + 0.8j), atol=1e-6)
    triad = run_as_estimated(loops.triad_program(SMALL, 1, 50, 2, ipusim.float32), {"a": x, "b": y, "c": x})
    added = run_as_estimated(loops.scaled_add_program(SMALL, 50, ipusim.float32), {"x": x, "y": y})
    np.testing.assert_allclose([triad["a"], added["y"]], [y + 3 * x] * 2, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "channels"), [(ipusim.float32, 4), (ipusim.float16, 4), (ipusim.float32, 1)])
def test_the_blur_on_the_matrix_unit_equals_a_convolution(dtype, channels):
    program, blocks = convolution_program(SMALL, 2, 23, 37, channels, 2, dtype)
    image = np.random.default_rng(0).random((23, 37, channels), np.float32)
    result = run_as_estimated(program, {"image": in_blocks(image, blocks)})
    for _ in range(2):
        image = ndimage.convolve(image, np.outer([1, 2, 1], [1, 2, 1])[..., None] / 16, mode="constant")
    np.testing.assert_allclose(result["image"], in_blocks(image, blocks), rtol=5e-3 if dtype.itemsize == 2 else 1e-5)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_sparse_workload_has_its_density_and_equals_scipy(dynamic):
    matrix = library.random_blocks(32, 48, 4, 0.25)
    x = np.random.default_rng(0).random((48, 6), np.float32)
    program, inputs = library.sparse_program(SMALL, matrix, 6, ipusim.float32, dynamic)
    assert matrix.nnz == 32 * 48 // 4
    np.testing.assert_allclose(ipusim.run(program, inputs | {"x": x})["y"], matrix @ x, rtol=1e-5)


@pytest.mark.parametrize(
    ("height", "width", "vectors"), [(24, 35, False), (37, 22, False), (37, 22, True), (2, 3, True)]
)
def test_blur_equals_a_convolution(height, width, vectors):
    program, blocks = blur_program(SMALL, 2, height, width, 4, 3, ipusim.float32, vectors)
    image = np.random.default_rng(0).random((height, width, 4), np.float32)
    result = run_as_estimated(program, {"image": in_blocks(image, blocks)})
    for _ in range(3):
        image = ndimage.convolve(image, np.outer([1, 2, 1], [1, 2, 1])[..., None] / 16, mode="constant")
    np.testing.assert_allclose(result["image"], in_blocks(image, blocks), rtol=1e-5)


@pytest.mark.parametrize(("rows", "columns", "split"), [(50, 23, 7), (2, 40, 30), (3, 5, 1)])
def test_matvec_equals_numpy(rows, columns, split):
    random = np.random.default_rng(0)
    inputs = {"matrix": random.random((rows, columns), np.float32), "vector": random.random(columns, np.float32)}
    result = run_as_estimated(dense.matvec_program(SMALL, rows, columns, split, ipusim.float32), inputs)
    np.testing.assert_allclose(result["product"], inputs["matrix"] @ inputs["vector"], rtol=1e-5)


@pytest.mark.skipif(not SHARED.exists(), reason="the published figures are not in ../shared")
def test_the_shipped_cases_are_the_published_ones():
    names = ("ipu-measurements", "more-ipu-measurements", "poplibs-estimates")
    published = [case for name in names for case in read_cases(SHARED / f"{name}.json")]
    for shipped, original in zip(read_cases() + read_cases(ESTIMATES), published, strict=True):
        assert shipped.model_dump(exclude={"parameters"}) == original.model_dump(exclude={"parameters"})
        assert shipped.parameters.items() <= original.parameters.items()


def test_every_shipped_case_has_a_program_or_a_reason_of_its_own():
    reasons = {why_left_out(case) for case in read_cases()}
    assert not any("no known workload" in reason for reason in reasons - {None})
    assert not any(why_left_out(case) or is_covered(case) for case in read_cases(ESTIMATES))


def documented(family):
    """The number of cases, and the median and worst errors, in the manual's table."""
    page = (Path(__file__).parents[2] / "docs" / "cost-model.md").read_text(encoding="utf-8")
    count, median, worst = re.search(rf"^\| {family} \| (\d+) \| ([\d.]+)% \| ([\d.]+)% \|", page, re.M).groups()
    return int(count), float(median) / 100, float(worst) / 100


@pytest.mark.parametrize("family", ["pi", "plain stencils", "vector updates", "matrix unit"])
def test_a_family_is_within_a_fifth_and_as_the_manual_says(family):
    errors = [abs(compare(case).error) for case in read_cases() if is_covered(case) and family_of(case) == family]
    assert max(errors) <= 0.2
    assert (len(errors), statistics.median(errors), max(errors)) == pytest.approx(documented(family), abs=0.001)


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("matmul-popsparse-float16-1024-4", 0.25),
        ("matmul-popsparse-float16-8192-4", 0.25),
        ("matmul-popsparse-float16-2048-1024", 0.25),
        ("matmul-popsparse-float32-4096-8", 0.25),
        ("matmul-float32-4096-512", 0.25),
        ("popsparse-static-f16-b1-d64", 0.35),
        ("popsparse-static-f16-b16-d8", 0.35),
        ("popsparse-dynamic-f32-b1-d64", 0.35),
        ("blur-strong-cheese-float-16", 0.2),
        ("blur-weak-half4-2", 0.2),
        ("heat3d-gc200-4", 0.2),
        ("convblur-cheese-half-1", 0.2),
        ("matvec-hw-compute", 0.2),
    ],
)
def test_a_sample_of_the_larger_families_is_within_its_limit(name, limit):
    (chosen,) = (case for case in read_cases() if case.id == name)
    assert abs(compare(chosen).error) <= limit


def test_the_calibration_finds_a_planted_price_without_the_family_that_it_predicts():
    calibrate = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "calibrate.py"))
    # The real price of a panel is 1.5 times the preset's.
    rows = [
        {"id": "amp-bow-16", "family": family, "unit": "cycles", "predicted": 1000, "measured": 1000 + panels / 2}
        | {"charges": {"matrix_panel": panels, "tile_rate": 1000 - panels}}
        for family in "ab"
        for panels in (100, 400, 700, 900)
    ]
    cases = calibrate["Cases"](rows)
    misses = cases.misses(calibrate["fit_prices"](cases, cases.families == "a"))
    assert abs(cases.errors(misses)[cases.families == "b"]).max() < 0.01 < abs(cases.errors(cases.slower)).min()


def case(name="add-bow-96", machine="1x Bow, 1.85 GHz", unit="cycles", **parameters):
    return {"id": name, "machine": machine, "parameters": parameters, "value": 400, "unit": unit}


def test_a_prediction_follows_the_parameters_the_clock_and_the_unit_but_not_the_measurement():
    blur = {"image": "40x30", "kernel": "float", "sweeps": 4}
    given = Case(**case("blur-weak-x", "2x GC2, 1.6 GHz reported", "s", **blur))
    assert predict(given.model_copy(update={"unit": "us", "value": 1})) == pytest.approx(predict(given) * 1e6)
    assert predict(Case(**case("blur-strong-y", "GC2", "s", ipus=2, width=40, height=30, **blur))) == predict(given)
    fast, slow = (predict(Case(**case("amp", f"Bow, {ghz} GHz", "TFLOP/s", N=32, tiles=3))) for ghz in (2, 1))
    assert fast == 2 * slow


def validate(path, *options):
    command = [sys.executable, "-m", "ipusim", "validate", str(path), *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_the_command_keeps_good_cases_and_names_bad_ones(tmp_path):
    cases = [
        case(elements_per_tile=96),
        case("add-hearsay", elements_per_tile=96, evidence="measured, second-hand"),
        case("unheard-of-1"),
        case("add-negative", elements_per_tile=-1),
        case("add-huge", elements_per_tile=10**6),
        case("add-timed", unit="s", elements_per_tile=96),
        case("heat3d-vast", "1x GC200", "TFLOP/s", grid=[10**5] * 3, steps=1),
    ]
    (tmp_path / "cases.json").write_text(json.dumps(cases), encoding="utf-8-sig")
    done = validate(tmp_path / "cases.json", "--json")
    # 180 to launch, 12 instructions to start the loop, and 8 vectors of 3 for each worker.
    assert [(row["id"], row["measured"], row["predicted"]) for row in json.loads(done.stdout)] == [
        ("add-bow-96", 400, 180 + 6 * (12 + 8 * 3))
    ]
    assert done.returncode == 2 and "Traceback" not in done.stderr
    for text in ("Left out 2 of 7", "elements_per_tile", "does not fit", "must be cycles", "'heat3d-vast'"):
        assert text in done.stderr


def test_the_command_prints_a_table(tmp_path):
    (tmp_path / "cases.json").write_text(json.dumps([case(elements_per_tile=96)]))
    done = validate(tmp_path / "cases.json")
    assert done.returncode == 0
    assert done.stdout.splitlines()[1].split()[:5] == ["add-bow-96", "400", "396", "cycles", "-1.0%"]


def test_the_command_needs_no_file():
    done = validate("--family", "matrix unit", "--json")
    rows = json.loads(done.stdout)
    assert [row["id"] for row in rows] == [f"amp-bow-{n}" for n in (16, 64, 256, 1024, 2048)]
    assert all(row["low"] < row["predicted"] < row["high"] for row in rows)
    refused = validate("--family", "matrix")
    assert refused.returncode == 2 and "matrix unit" in refused.stderr


def test_estimates_have_a_table_of_their_own():
    reduction = {"shape": [4, 64, 8], "axes": [1], "dtype": "float16", "operation": "add", "tiles": 4}
    cases = [case(elements_per_tile=96), case("poplibs-bow-a_reduce", evidence="IPUModel estimate", **reduction)]
    measured, estimated = tables.results([compare(Case(**each)) for each in cases]).split("not hardware")
    assert "Cases: 1." in measured and "add-bow-96" in measured
    assert "Cases: 1." in estimated and "a_reduce" in estimated


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "not valid JSON"), ("{}", "JSON list"), ('[{"id": "add"}]', "case 1: machine"), ("[3]", "case 1")],
)
def test_a_malformed_file_is_refused(tmp_path, text, message):
    (tmp_path / "cases.json").write_text(text)
    with pytest.raises(ipusim.InputError, match=message):
        read_cases(tmp_path / "cases.json")
