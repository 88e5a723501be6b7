"""Configs that build on presets and files."""

import copy
import json
import re
from pathlib import Path

import jsonschema
import pytest

import ipusim as ipu
from ipusim import report
from ipusim.cli.solve_bundle import solve_bundle
from ipusim.errors import InputError
from ipusim.solvers import Poisson, SolverConfig, config_schema
from ipusim.solvers.config import MAX_NESTING, SOLVER_TYPES, Options, load_config

MPIR = load_config("mpir").document()
MPIR_CG = load_config("mpir-cg").document()
JACOBI = {"type": "Jacobi"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def schema():
    return jsonschema.Draft202012Validator(config_schema())


def write(path, document):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps(document))
    return path


def edited(document, path, value):
    """A copy with the value at a dotted path replaced, or removed if it is None."""
    document = inner = copy.deepcopy(document)
    *parents, key = path.split(".")
    for parent in parents:
        inner = inner[parent]
    inner[key] = value
    if value is None:
        del inner[key]
    return document


FIFTY = {"innerSolver": {"maxIterations": 50}}
CG_FIFTY = edited(MPIR_CG, "solver.innerSolver.maxIterations", 50)


@pytest.mark.parametrize(
    ("document", "resolved"),
    [
        ({"extends": "mpir-cg"}, MPIR_CG),
        ({"extends": "mpir", **FIFTY}, edited(MPIR, "solver.innerSolver.maxIterations", 50)),
        ({"extends": "mpir-cg", **FIFTY}, CG_FIFTY),
        ({"extends": "mpir-cg", "type": "IterativeRefinement", **FIFTY}, CG_FIFTY),
        ({"extends": "mpir-cg", "solver": FIFTY, "_note": 1}, CG_FIFTY),
        ({"solver": {"extends": "mpir-cg", **FIFTY}}, CG_FIFTY),
        ({"extends": "mpir", "tiles": 4}, MPIR | {"tiles": 4}),
        ({"extends": "mpir-cg", "scaling": None}, edited(MPIR_CG, "scaling", None)),
        ({"extends": "mpir-cg", "solver": None}, {"scaling": "equilibrate"}),
        ({"extends": "mpir", "relTolerance": None}, edited(MPIR, "solver.relTolerance", None)),
        (
            {"extends": "mpir", "innerSolver": {"preconditioner": None}},
            edited(MPIR, "solver.innerSolver.preconditioner", None),
        ),
        ({"extends": "mpir", "innerSolver": JACOBI}, edited(MPIR, "solver.innerSolver", JACOBI)),
        ({"extends": "mpir-cg", **JACOBI}, MPIR_CG | {"solver": JACOBI}),
        ({"extends": "mpir", "innerSolver": "mpir-cg"}, edited(MPIR, "solver.innerSolver", MPIR_CG["solver"])),
        (
            {"extends": "mpir", "innerSolver": {"extends": "mpir-cg", **FIFTY}},
            edited(MPIR, "solver.innerSolver", CG_FIFTY["solver"]),
        ),
        ({"solver": "mpir-cg"}, MPIR_CG),
        ({"solver": "mpir-cg", "scaling": "none"}, MPIR_CG | {"scaling": "none"}),
        ({"type": "AMG", "smoother": "mpir-cg"}, {"solver": {"type": "AMG", "smoother": MPIR_CG["solver"]}}),
    ],
)
def test_what_a_config_resolves_to(schema, document, resolved):
    untouched = copy.deepcopy(document)
    assert load_config(document).document() == resolved
    assert document == untouched
    assert load_config(write("c.json", document)) == load_config(resolved)
    schema.validate(document)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"extends": "mpri"}, "in 'extends': 'mpri' is neither a file nor a preset"),
        ({"extends": ["mpir"]}, "'extends' must name one preset or file"),
        ({"extend": "mpir"}, "Did you mean 'extends'?"),
        ({"extends": "c.json"}, "in 'extends': the configs name each other in a circle: c.json -> c.json"),
        ({"type": "CG", "preconditioner": "back.json"}, "circle: c.json -> back.json -> c.json"),
        ({"extends": "bad.json"}, "in 'extends': bad.json: unknown key 'omga' for Jacobi"),
        ({"solver": {"extends": "no.json"}}, "in 'solver.extends': 'no.json' is neither"),
        ({"type": "CG", "preconditioner": "spmv"}, "'preconditioner' names 'spmv', which holds no solver"),
        ({"extends": "mpir", "innerSolver": None}, "'innerSolver' is required"),
        ({"extends": "mpir", "innerSolver": {"omega": None}}, "unknown key 'innerSolver.omega' for PBiCGStab"),
        ({"extends": "mpir", "tiles": 2, "maxIterations": 3}, "'maxIterations', inside the object 'solver'?"),
        ({"extends": "mpir", "scalling": "none"}, '{"scaling": ...'),
        ({"type": "CG", "relTolerance": None}, "'relTolerance' should be a valid number"),
    ],
)
def test_mistakes_name_the_file_and_the_key(document, message):
    write("back.json", {"extends": "c.json"})
    write("bad.json", JACOBI | {"omga": 1})
    with pytest.raises(InputError, match=rf"^c\.json: .*{re.escape(message)}"):
        load_config(write("c.json", document))


def test_the_schema_refuses_bad_changes(schema):
    assert not schema.is_valid(FIFTY)
    assert not schema.is_valid({"extends": 1})
    assert not schema.is_valid({"extends": "mpir", "innerSolver": {"maxIteration": 1}})
    assert not schema.is_valid({"extends": "mpir", "solver": {"maxIterations": -1}})


def test_the_limit_on_nesting_counts_named_solvers():
    document = "mpir"  # three deep
    for _ in range(MAX_NESTING - 3):
        document = {"type": "CG", "preconditioner": document}
    load_config(document)
    with pytest.raises(InputError, match="nested more than"):
        load_config({"type": "CG", "preconditioner": document})


def test_paths_are_relative_to_the_file_that_holds_them_and_travel_with_a_job():
    write("bases/smoother.json", JACOBI)
    write("smoother.json", {"type": "ILU"})
    write("bases/b.txt", 1)
    solver = {"type": "CG", "preconditioner": "smoother.json"}
    write("bases/base.json", {"solver": solver, "b": "b.txt", "matrix": "a.mtx"})
    write("mine/c.json", {"extends": "../bases/base.json", "poisson": "1,1,1"})
    resolved = {"solver": solver | {"preconditioner": JACOBI}, "poisson": "1,1,1", "b": "mine/../bases/b.txt"}
    assert load_config("mine/c.json").document() == resolved
    assert load_config({"extends": Path("mine/c.json"), "x": 2}).b is None
    uploaded = {Path(name).name for name in solve_bundle(["mine/c.json"]).uploads}
    assert uploaded == {"c.json", "base.json", "smoother.json", "b.txt"}


def test_the_keys_of_a_plug_in(monkeypatch):
    class Weights(Options):
        near: float = 1
        far: float = 1

    class TwoLevel:
        class Config(SolverConfig):
            coarse: SolverConfig
            weights: Weights | None = None
            cap: int | None = 5

    monkeypatch.setitem(SOLVER_TYPES, "TwoLevel", TwoLevel)
    base = {"type": "TwoLevel", "coarse": "mpir", "weights": {"near": 2}, "cap": None}
    change = {"extends": write("base.json", base), "coarse": {"maxIterations": 3}, "weights": {"far": 4}}
    resolved = base | {"coarse": MPIR["solver"] | {"maxIterations": 3}, "weights": {"near": 2, "far": 4}}
    assert load_config(change).document() == {"solver": resolved}
    for document in (base, change):
        jsonschema.Draft202012Validator(config_schema()).validate(document)


def test_solves_sweeps_and_fits_report_the_resolved_config():
    A, config = Poisson(3, 3, 3), {"extends": write("cg.json", {"type": "CG"}), "maxIterations": 2}
    resolved = {"type": "CG", "maxIterations": 2}
    assert ipu.solve(A, None, config, tiles=1, check=False).config["solver"] == resolved
    assert report.sweep(A, None, config, tiles=1)["iterations"].to_pylist() == [2]
    assert report.fit(A, None, config, tiles=1).fits
