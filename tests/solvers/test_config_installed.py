"""Solvers that packages offer through entry points, with real distributions on sys.path."""

import json
import sys
from unittest import mock

import numpy as np
import pytest
from release.command import ipusim

import ipusim as ipu
from ipusim.errors import InputError
from ipusim.solvers import Poisson, config_schema
from ipusim.solvers.config import SOLVER_TYPES, load_config

SOLVER = """
from ipusim.solvers import register_solver
from ipusim.solvers.config import SOLVER_TYPES
print("imported")

class Mine(SOLVER_TYPES["CG"]):
    class Config(SOLVER_TYPES["CG"].Config):
        flavour: int = 0
"""
CONFIG = {"type": "Mine", "flavour": 1, "relTolerance": 1e-6}


@pytest.fixture
def install(tmp_path, monkeypatch):
    modules = []

    def install(module, entry, source=SOLVER):
        metadata = tmp_path / f"{module}-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[ipusim.solvers]\n{entry}\n")
        (tmp_path / f"{module}.py").write_text(source)
        modules.append(module)
        monkeypatch.syspath_prepend(tmp_path)

    with mock.patch.dict(SOLVER_TYPES):
        yield install
    for module in modules:
        sys.modules.pop(module, None)


def test_a_package_is_imported_only_for_its_own_solver(install):
    install("acme", "mine = acme:Mine")
    install("other", "Other = other:Mine")
    load_config({"extends": "mpir", "maxIterations": 1})
    assert "acme" not in sys.modules
    np.testing.assert_allclose(ipu.solve(Poisson(3, 3, 3), None, CONFIG, tiles=1).x, 1, atol=1e-4)
    assert "other" not in sys.modules
    with pytest.raises(InputError, match="Did you mean 'Other'"):
        load_config({"type": "Othre"})


def test_a_module_may_register_under_other_names(install):
    install("acme", "anything = acme", SOLVER + "register_solver('Mine')(Mine)")
    assert load_config({"extends": "mpir", "innerSolver": CONFIG}).solver.inner_solver.flavour == 1


@pytest.mark.parametrize("command", ["solve", "sweep", "schema"])
def test_commands_find_it_and_still_print_json(install, tmp_path, command):
    install("acme", "Mine = acme:Mine")
    (tmp_path / "c.json").write_text(json.dumps(CONFIG))
    words = [] if command == "schema" else [tmp_path / "c.json", "-p", "3,3,3", "-t", "1", "--json"]
    outcome = ipusim(command, *words)
    assert outcome.status == 0, outcome.stderr
    assert ('"flavour"' if command == "schema" else '"converged": true') in json.dumps(json.loads(outcome.stdout))


@pytest.mark.parametrize(
    ("target", "source", "cause"),
    [
        ("broken", SOLVER + "register_solver('Half')(Mine)\nimport absent", r"broken\.py:10: ModuleNotFoundError"),
        ("broken", "raise SystemExit('no licence')", "SystemExit: no licence"),
        ("broken", "def", "SyntaxError"),
        ("broken:Half", "", "AttributeError"),
        ("broken:Half", "def Half(): ...", "must name a subclass of Solver"),
    ],
)
def test_a_broken_package_is_named_and_harms_no_other(install, caplog, target, source, cause):
    install("broken", f"Half = {target}", source)
    install("acme", "anything = acme", SOLVER + "register_solver('Mine')(Mine)")
    assert load_config(CONFIG).solver.type == "Mine"
    for _ in range(2):
        with pytest.raises(InputError, match=f"'Half' at 'type'.* package broken 1.0 failed.*{cause}"):
            load_config({"type": "Half"})
    assert "HalfSolver" not in config_schema()["$defs"]
    assert "package broken 1.0" in caplog.text


def test_a_name_is_never_taken_over_silently(install, caplog):
    install("acme", "Mine = acme:Mine")
    install("other", "Mine = other:Mine\nCG = other:Mine")
    built_in = SOLVER_TYPES["CG"]
    load_config(CONFIG)
    assert "'Mine' is taken" in caplog.text
    config_schema()
    assert "'CG' is taken" in caplog.text and SOLVER_TYPES["CG"] is built_in
