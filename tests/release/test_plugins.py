"""Solvers that users wrote for the first release keep working. Each runs in a process of its own, as it registers."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PLUGINS = Path(__file__).with_name("plugins")


def python(*words):
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("script", ["tutorial.py", "base_classes.py"])
def test_a_script_with_its_own_solver_finds_its_planted_solution(script):
    python(PLUGINS / script)


def test_the_example_loads_as_a_plugin(tmp_path):
    """plugins/custom_solver.py is the first release's example. Never change it."""
    inner = {"type": "MinimalResidual", "stepFactor": 0.9, "relResidual": 1e-3, "preconditioner": {"type": "ILU"}}
    config = {"type": "IterativeRefinement", "mixedPrecision": True, "relTolerance": 1e-11, "innerSolver": inner}
    (tmp_path / "my.json").write_text(json.dumps(config))
    problem = [tmp_path / "my.json", "-p", "8,8,8", "-t", "4", "--plugin", PLUGINS / "custom_solver.py"]
    summary = json.loads(python("-m", "ipusim", "solve", *problem, "--json", "--solution", tmp_path / "x.npy"))
    assert [level["type"] for level in summary["levels"]] == ["IterativeRefinement", "MinimalResidual"]
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), 1, atol=1e-9)
