"""The whole command with no config, beside a whole PETSc process on 2 ranks.

Set PETSC_PYTHON as for `peers`. TETS names a folder with an unstructured system, tets.npz and tets_b.npy.
Kernels are cached, as after a user's first solve. Nothing about the matrix is.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from measuring import medians, show

PETSC_PYTHON = os.environ.get("PETSC_PYTHON")
TETS = os.environ.get("TETS")


def seconds_of(command: list[str], environment: dict[str, str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - start


def ours(arguments: list[str], cache: str) -> float:
    shutil.rmtree(Path(cache, "ipusim", "partitions-1"), ignore_errors=True)
    return seconds_of([sys.executable, "-m", "ipusim", "solve", *arguments], {"XDG_CACHE_HOME": cache})


def petsc(preconditioner: str, problem: list[str]) -> float:
    assert PETSC_PYTHON
    launcher = [str(Path(PETSC_PYTHON).with_name("mpiexec")), "-n", "2", PETSC_PYTHON]
    script = str(Path(__file__).with_name("petsc_command.py"))
    return seconds_of([*launcher, script, preconditioner, *problem], {"OMP_NUM_THREADS": "1"})


def compare(name: str, arguments: list[str], problem: list[str], target: str) -> None:
    with tempfile.TemporaryDirectory() as cache:
        first = ours(arguments, cache)
        peers = {kind: partial(petsc, kind, problem) for kind in ("gamg", "bjacobi")}
        seconds = medians({"ours": partial(ours, arguments, cache), **peers}, runs=3)
    best = min(peers, key=seconds.__getitem__)
    show(f"ipusim solve, {name}", seconds["ours"], seconds[best], "s", f"PETSc cg + {best}", target)
    show("  the same with an empty kernel cache, timed once", first, seconds[best], "s", "PETSc")


def main() -> None:
    if not PETSC_PYTHON:
        print("PETSC_PYTHON is not set, so there is nothing to compare with.")
        return
    compare("100^3 Poisson", ["-p", "100,100,100"], ["100"], "1")
    if not TETS:
        print("TETS is not set, so the unstructured system is left out.")
        return
    matrix, rhs = (str(Path(TETS, name)) for name in ("tets.npz", "tets_b.npy"))
    compare("tetrahedra", ["-m", matrix, "--rhs", rhs], [matrix, rhs], "2")


if __name__ == "__main__":
    main()
