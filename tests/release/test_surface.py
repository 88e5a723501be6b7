"""Programs and commands written for the first release keep working. Later releases may add to all of this."""

import ast
import errno
import os
from unittest import mock

import numpy as np
import pytest
from release import describing
from release.command import ipusim
from release.describing import SMALL_PROBLEM, released
from release.problems import PROGRAM_INPUTS, TABLE, running_totals
from release.signatures import breaks, parse

import ipusim as ipu
from ipusim.solvers import Poisson, PreparedSolver, build_program, prepare

# A signature cannot tell which keywords `**options` takes, so these are also called with all of theirs.
SOLVER_ENTRIES = [f"ipusim.solvers.{name}" for name in ("solve", "prepare", "build_program", "PreparedSolver")]
OPTION_TAKERS = {"ipusim.run", "ipusim.Session", "ipusim.solve", *SOLVER_ENTRIES}


@pytest.mark.parametrize("part", describing.PARTS)
def test_all_that_was_released_is_still_there(part):
    today = describing.PARTS[part]()
    problems = []
    for name, before in released(part).items():
        now = today.get(name)
        if now is None:
            problems.append(f"{name} is gone")
        elif before.startswith("(") and now.startswith("("):
            problems += [f"{name}: {each}" for each in breaks(before, now, name in OPTION_TAKERS)]
        elif not still_holds(before, now):
            problems.append(f"{name} was {before}, and is {now}")
    assert not problems, "\n".join(problems)


def still_holds(before, now):
    """Three words promise only that the name exists. What a command required, it may now do without."""
    became_optional = before.endswith(", required") and now.startswith(before.removesuffix("required") + "default")
    return became_optional or before in (now, "value", "class", "key")


@pytest.mark.parametrize(
    ("new", "compatible"),
    [
        ("(a, b=1, *, c=2)", True),
        ("(a=0, b=1, c=2, d=3, *, e=4, **more)", True),
        ("(x, b=1, *, c=2)", False),
        ("(a, /, b=1, *, c=2)", False),
        ("(a, *, b=1, c=2)", False),
        ("(a, c=2, b=1)", False),
        ("(a, b, *, c=2)", False),
        ("(a, b=1, *, c=3)", False),
        ("(a, b=1, *, c=2, d)", False),
        ("(a, b=1, **more)", False),
    ],
)
def test_signatures_may_only_widen(new, compatible):
    assert (not breaks("(a, b=1, *, c=2)", new)) == compatible


def released_keywords(name):
    parameters = parse(released("python")[name])
    optional = [each for each in parameters if each.kind == each.KEYWORD_ONLY and each.default is not each.empty]
    return {each.name: ast.literal_eval(each.default) for each in optional}


def test_programs_take_every_released_option():
    expected = PROGRAM_INPUTS["start"] + TABLE.sum(axis=0)
    result = ipu.run(running_totals(), PROGRAM_INPUTS, **released_keywords("ipusim.run"))
    np.testing.assert_array_equal(result["total"], expected)
    with ipu.Session(running_totals(), **released_keywords("ipusim.Session")) as session:
        np.testing.assert_array_equal(session.run(PROGRAM_INPUTS)["total"], expected)


@pytest.mark.parametrize("unset", [(), ("runtime", "backend", "checks", "dashboard")])
def test_solves_take_every_released_option_and_none_for_its_default(unset):
    def options(name):
        return released_keywords(f"ipusim.solvers.{name}") | dict.fromkeys(unset) | {"tiles": 2}

    A = Poisson(4, 4, 4)
    assert ipu.solve(A, None, "mpir", **options("solve")).converged
    assert build_program(A, None, "mpir", **options("build_program")).tiles == 2
    with prepare(A, "mpir", **options("prepare")) as solver:
        assert solver.solve().converged
    with PreparedSolver(A, "mpir", reusable=False, **options("PreparedSolver")) as solver:
        assert solver.solve().converged
        assert (solver.shape, solver.tiles) == ((64, 64), 2)


def test_the_top_package_offers_the_dsl_and_the_other_packages():
    for name in ipu.dsl.__all__:
        assert getattr(ipu, name) is getattr(ipu.dsl, name)
    for name in ("dsl", "ops", "report", "solvers"):
        assert getattr(ipu, name).__name__ == f"ipusim.{name}"


def test_attributes_that_only_objects_have():
    with ipu.Program(2, "bow") as program:
        assert ipu.zeros((4, 3)).shape == (4, 3)
    assert (program.tiles, program.machine.name) == (2, "bow")
    with pytest.raises(ipu.NotConvergedError) as failure:
        ipu.solve(Poisson(4, 4, 4), None, {"type": "CG", "relTolerance": 1e-6, "maxIterations": 1}, tiles=2)
    assert failure.value.result.reason == "iteration limit"


def test_presets_keep_their_names():
    for name in ("gc2", "gc200", "bow", "pod4", "pod16", "pod64", "pod256"):
        assert ipu.Machine.load(name).name == name
    for name in ("mpir", "mpir-cg", "mpir-gmres", "mpir-amg", "spmv"):
        assert build_program(Poisson(2, 2, 2), config=name, tiles=1).tiles == 1


@pytest.mark.parametrize(
    ("command", "flag", "choices"),
    [
        ("solve", "runtime", ["auto", "inline", "ray"]),
        ("solve", "backend", ["llvm", "reference"]),
        ("sweep", "runtime", ["auto", "inline", "ray"]),
    ],
)
def test_flags_keep_their_choices(command, flag, choices):
    parser = describing.parser().commands[command]
    for choice in choices:
        assert choice in parser.make_context(command, [f"--{flag}", choice]).params.values()


@pytest.mark.parametrize(
    ("status", "line"),
    [
        (0, "--version"),
        (0, "schema"),
        (0, "solve mpir -p 4,4,4 -t 2"),
        (0, "solve no-tolerance.json -p 4,4,4 -t 2"),
        (3, "solve too-few.json -p 4,4,4 -t 2"),
        (2, "solve mpir -m missing.mtx"),
        (2, "solve mpir -p 4,4,4 --no-such-flag"),
        (2, "solve mpir -p 40,40,40 -t 1"),
        (0, "fit mpir -p 4,4,4 -t 2"),
        (2, "fit mpir -p 40,40,40 -t 1"),
        (0, "sweep too-few.json -p 4,4,4 -t 2 --runtime inline"),
        (2, "sweep mpir -p 40,40,40 -t 1 --runtime inline"),
        (2, "report missing"),
        (2, "reprice missing --machine bow"),
        (2, "validate missing.json"),
    ],
)
def test_exit_statuses(tmp_path, monkeypatch, status, line):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "no-tolerance.json").write_text('{"type": "CG", "maxIterations": 1}')
    (tmp_path / "too-few.json").write_text('{"type": "CG", "relTolerance": 1e-6, "maxIterations": 1}')
    outcome = ipusim(*line.split())
    assert outcome.status == status, outcome.stderr


def test_a_run_that_fails_exits_with_1(tmp_path):
    with mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))):
        outcome = ipusim("solve", "mpir", *SMALL_PROBLEM, "--checkpoint", tmp_path)
    assert outcome.status == 1
    assert os.strerror(errno.ENOSPC) in outcome.stderr


def test_doctor_exits_with_1_only_if_something_needs_mending(tmp_path, monkeypatch):
    assert ipusim("doctor").status == 0
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert ipusim("doctor").status == 1
