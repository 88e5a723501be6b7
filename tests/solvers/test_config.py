import json
import re

import pytest

from ipusim.documents import preset_names
from ipusim.errors import InputError
from ipusim.solvers import Solver, config_schema, register_solver
from ipusim.solvers.config import MAX_NESTING, SOLVER_TYPES, load_config, parse_solver, with_limits


def nested(depth):
    return {"type": "ILU"} if depth == 1 else {"type": "PBiCGStab", "preconditioner": nested(depth - 1)}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (
            {"solver": {"type": "CG", "preconditioner": {"type": "ILU", "diagonalbased": True}}},
            "unknown key 'solver.preconditioner.diagonalbased' for ILU. Did you mean 'diagonalBased'?",
        ),
        ({"type": "CG", "max_iterations": 3}, "Did you mean 'maxIterations'?"),
        ({"type": "CG", "scaling": "match"}, 'a wrapper around the solver: {"scaling": ..., "solver"'),
        ({"solver": {"type": "CG"}, "relTolerance": 1e-3}, "'relTolerance', inside the object 'solver'?"),
        ({"Type": "CG"}, "Did you mean 'type'"),
        ('{"type": "CG"' + " " * 300 + "}", "this is JSON text"),
        ("A.mtx.gz", "Put -m before it"),
        ({"solvr": {"type": "CG"}}, "Did you mean 'solver'?"),
        ({"type": "BiCGStab"}, "Did you mean 'PBiCGStab'?"),
        ({"maxIterations": 3}, "'type' must name a solver"),
        ({"type": "IterativeRefinement"}, "'innerSolver' is required"),
        ({"type": "CG", "preconditioner": "ILU"}, "'preconditioner' must be an object"),
        ({"type": "CG", "maxIterations": -1}, "'maxIterations' should be greater than or equal to 0, not -1"),
        ({"type": "CG", "maxIterations": True}, "'maxIterations' cannot be true or false"),
        ({"type": "CG", "relResidual": float("nan")}, "'relResidual' should be"),
        ({"type": "CG", "workingType": "int32"}, "'float32', 'twofloat32' or 'float64'"),
        ({"type": "ILU", "solveMulticolor": "sometimes"}, "'on', 'off' or 'auto'"),
        ({"b": 1, "x": 1}, "give 'b' or 'x', not both"),
        (nested(MAX_NESTING + 1), f"nested more than {MAX_NESTING} deep"),
    ],
)
def test_mistakes_are_named(document, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config(document)


def test_a_quoted_number_is_a_constant():
    config = load_config({"x": "1.5", "x0": "1.5.npy"})
    assert (config.x, config.x0) == (1.5, "1.5.npy")


def test_notes_and_switched_off_keys_are_ignored():
    config = load_config({"$schema": "s", "type": "cg", "_note": 1, "preconditioner_XXX": {"type": "?"}})
    assert config.document() == {"solver": {"type": "CG"}}


@pytest.mark.parametrize("source", [*preset_names("solvers"), nested(MAX_NESTING)])
def test_a_config_survives_a_round_trip(source):
    config = load_config(source)
    assert load_config(json.loads(json.dumps(config.document()))) == config


def test_paths_are_found_in_the_working_directory_then_beside_the_file(tmp_path, monkeypatch):
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/run.json").write_text('{"matrix": "a.mtx", "b": "b.mtx"}')
    for name in ("a.mtx", "configs/a.mtx", "configs/b.mtx"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    config = load_config("configs/run.json")
    assert (config.matrix, config.b) == ("a.mtx", "configs/b.mtx")


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(InputError, match="'CG' is taken"):
        register_solver("cg")(type("Mine", (Solver,), {}))


def test_the_schema_accepts_what_the_parser_accepts():
    jsonschema = pytest.importorskip("jsonschema")
    schema = config_schema()
    validator = jsonschema.Draft202012Validator(schema)
    validator.check_schema(schema)
    assert {f"{name}Solver" for name in SOLVER_TYPES} <= schema["$defs"].keys()
    for name in preset_names("solvers"):
        validator.validate(load_config(name).document())
    validator.validate(nested(3) | {"_note": 1})
    assert not validator.is_valid({"type": "CG", "preconditioner": {"type": "ILU", "omega": 1}})
    assert not validator.is_valid({"solver": {"type": "IterativeRefinement"}})


def test_a_dictionary_may_hold_paths(tmp_path):
    assert load_config({"matrix": tmp_path / "a.mtx"}).matrix == str(tmp_path / "a.mtx")


def test_keywords_replace_the_outermost_limits():
    jacobi = {"type": "Jacobi", "relResidual": 0.1, "minIterations": 9, "numFixedIterations": 2}
    limited = {"type": "Jacobi", "relTolerance": 1e-3, "absTolerance": 0, "minIterations": 4, "maxIterations": 4}
    assert with_limits(parse_solver(jacobi), 1e-3, 0, 4).document() == limited
    assert with_limits(parse_solver(jacobi), None, None, None).document() == jacobi
    restarter = parse_solver({"type": "restarter", "innerSolver": jacobi})
    assert with_limits(restarter, 1e-3, 0, 4).document() == {"type": "restarter", "innerSolver": limited}
    mpir = load_config("mpir").solver
    assert with_limits(mpir, None, None, 7).document() == mpir.document() | {"maxIterations": 7}


@pytest.mark.parametrize(
    ("kind", "limits", "message"),
    [
        ("ILU", (1e-3, None, None), "rtol cannot apply to ILU"),
        ("CG", (float("nan"), None, None), "rtol must be"),
        ("CG", (None, "1e-3", None), "atol must be"),
        ("CG", (None, None, 2.5), "maxiter must be"),
    ],
)
def test_bad_keywords_are_named(kind, limits, message):
    with pytest.raises(InputError, match=message):
        with_limits(parse_solver({"type": kind}), *limits)
