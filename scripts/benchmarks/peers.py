"""Solver speed beside PETSc on 2 ranks, and beside SciPy on one core.

PETSc is optional: set PETSC_PYTHON to the Python of an environment with petsc4py, SciPy and mpiexec.
"""

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from measuring import iteration_timer, medians, show
from problems import elasticity
from scipy import sparse
from scipy.sparse.linalg import bicgstab

from ipusim.solvers import Poisson, solve

PETSC_PYTHON = os.environ.get("PETSC_PYTHON")
GRID = Poisson(100, 100, 100)
ITERATIONS = 40


def petsc(matrix: Path, method: str, preconditioner: str, tolerance: float, iterations: int) -> dict[str, float]:
    assert PETSC_PYTHON
    command = [
        Path(PETSC_PYTHON).with_name("mpiexec"),
        "-n",
        2,
        PETSC_PYTHON,
        Path(__file__).with_name("petsc_solve.py"),
    ]
    command += [matrix, method, preconditioner, tolerance, iterations]
    output = subprocess.check_output(list(map(str, command)), env=os.environ | {"OMP_NUM_THREADS": "1"})
    return dict(json.loads(output))


def petsc_iteration(matrix: Path) -> float:
    outcome = petsc(matrix, "bcgs", "bjacobi", 0, ITERATIONS)
    return outcome["run"] / outcome["iterations"]


def scipy_iteration(A: sparse.csr_array) -> float:
    b, start = A @ np.ones(A.shape[0]), time.perf_counter()
    bicgstab(A, b, rtol=0, maxiter=10)
    return (time.perf_counter() - start) / 10


def compare_iterations(name: str, A: Any, matrix: Path, tiles: int, target: str) -> None:
    with iteration_timer(A, tiles, groups=2) as ours:
        measures = {"ours": ours, "scipy": functools.partial(scipy_iteration, sparse.load_npz(matrix))}
        seconds = medians(measures | ({"petsc": functools.partial(petsc_iteration, matrix)} if PETSC_PYTHON else {}))
    work = f"ILU(0) BiCGStab iteration, {name}, {tiles:,} tiles"
    show(work, seconds["ours"], seconds["scipy"], "ms", "SciPy's unpreconditioned bicgstab")
    if PETSC_PYTHON:
        show(work, seconds["ours"], seconds["petsc"], "ms", "PETSc bcgs + bjacobi", target)


def compare_first_iterations(matrix: Path) -> None:
    """As the mean of a new process's first iterations, which pay for factorising and for rehearsals too."""
    config = {"type": "PBiCGStab", "maxIterations": ITERATIONS, "preconditioner": {"type": "ILU"}}
    path = matrix.with_name("config.json")
    path.write_text(json.dumps(config))

    def ours() -> float:
        command = [sys.executable, "-m", "ipusim", "solve", path, "-p", str(GRID), "-t", "1472", "--groups", "2"]
        run = json.loads(subprocess.check_output([*command, "--json"]))
        return float(run["host_seconds"]["run"] / run["iterations"])

    seconds = medians({"ours": ours, "petsc": functools.partial(petsc_iteration, matrix)})
    show(f"The first {ITERATIONS} iterations, 100^3 Poisson", seconds["ours"], seconds["petsc"], "ms", "PETSc", "0.45")


def compare_solutions(matrix: Path) -> None:
    def ours() -> dict[str, float]:
        result = solve(GRID, None, "mpir-amg", tiles=1472, groups=2)
        return {
            "run": result.host_seconds["run"],
            "setup": result.host_seconds["setup"] + result.host_seconds["compile"],
        }

    solvers: dict[str, Any] = {"ipusim mpir-amg": ours}
    for method in ("cg", "bcgs") if PETSC_PYTHON else ():
        for preconditioner in ("jacobi", "bjacobi", "gamg"):
            solvers[f"PETSc {method} + {preconditioner}"] = functools.partial(
                petsc, matrix, method, preconditioner, 1e-9, 5000
            )
    samples = [{name: run() for name, run in solvers.items()} for _ in range(3)]
    run, setup = (
        {name: statistics.median(s[name][key] for s in samples) for name in solvers} for key in ("run", "setup")
    )
    for name in solvers:
        print(f"  {name} to 1e-9: {run[name]:.2f} s, after {setup[name]:.2f} s of set-up")
    if PETSC_PYTHON:
        best = min(list(run)[1:], key=run.__getitem__)
        show("Solve of 100^3 Poisson to 1e-9", run["ipusim mpir-amg"], run[best], "s", best, "1")


def main() -> None:
    if not PETSC_PYTHON:
        print("PETSC_PYTHON is not set, so PETSc is left out.")
    with tempfile.TemporaryDirectory() as folder:
        poisson, solid, A = Path(folder, "poisson.npz"), Path(folder, "elasticity.npz"), elasticity(36)
        sparse.save_npz(poisson, GRID.tocsr(), compressed=False)
        sparse.save_npz(solid, A, compressed=False)
        compare_iterations("100^3 Poisson", GRID, poisson, 1472, "0.5")
        compare_iterations("100^3 Poisson", GRID, poisson, 5888, "0.75")
        compare_iterations(f"elasticity with {A.nnz:,} nonzeros", A, solid, 1472, "0.75")
        if PETSC_PYTHON:
            compare_first_iterations(poisson)
        compare_solutions(poisson)


if __name__ == "__main__":
    main()
