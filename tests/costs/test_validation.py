"""The validation workloads compute what they claim, and predict the published measurements."""

import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import ipusim
from ipusim.validation import Case, dense, is_covered, predict, read_cases
from ipusim.validation.blur import blur_program
from ipusim.validation.heat import ALPHA, heat_program

MEASUREMENTS = Path(__file__).parents[3] / "shared" / "data" / "ipu-measurements.json"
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
    program, blocks = heat_program(SMALL, ipus, grid, steps=3)
    u = np.random.default_rng(0).random([n - 2 for n in grid], np.float32)
    result = run_as_estimated(program, {"u": in_blocks(u, blocks)})
    for _ in range(3):
        u = u + ALPHA * ndimage.laplace(u, mode="constant")
    np.testing.assert_allclose(result["u"], in_blocks(u, blocks), rtol=1e-5)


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


@pytest.mark.skipif(not MEASUREMENTS.exists(), reason="the published measurements are not in ../shared")
def test_the_published_measurements_are_predicted_as_the_docs_say():
    errors = {case.id: predict(case) / case.value - 1 for case in read_cases(MEASUREMENTS) if is_covered(case)}
    assert statistics.median(map(abs, errors.values())) <= 0.15
    assert {name: error for name, error in errors.items() if abs(error) > (0.25 if "matmul" in name else 0.4)} == {}
    page = (Path(__file__).parents[2] / "docs" / "cost-model.md").read_text(encoding="utf-8")
    listed = {name: float(error) / 100 for name, error in re.findall(r"^\| (\S+) \|.* ([+-][\d.]+)% \|", page, re.M)}
    assert len(listed) == 69
    assert {name: errors[name] for name in listed} == pytest.approx(listed, abs=0.02)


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
        case("triad-1"),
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
    assert done.stdout.splitlines()[1].split() == ["add-bow-96", "400", "396", "cycles", "-1.0%"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "not valid JSON"), ("{}", "JSON list"), ('[{"id": "add"}]', "case 1: machine"), ("[3]", "case 1")],
)
def test_a_malformed_file_is_refused(tmp_path, text, message):
    (tmp_path / "cases.json").write_text(text)
    with pytest.raises(ipusim.InputError, match=message):
        read_cases(tmp_path / "cases.json")
