"""Solve every matrix in a folder with no config, beside PETSc's usual settings, and print a Markdown table.

    python scripts/benchmarks/corpus.py ../shared/data/matrices [--tiles N] [--petsc PYTHON_WITH_PETSC4PY]

Every solver gets the same planted solution and is judged by SciPy on the true residual. PETSc runs in float64 on one
process, with 16 blocks of ILU(0), the unpreconditioned residual norm and up to 10,000 iterations.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

TILES = 16
TOLERANCE = 1e-9
PETSC_METHODS = ("gmres", "bcgs", "cg")


def petsc_solutions(path: str) -> None:
    """Runs in PETSc's own Python, which need not have ipusim or SciPy."""
    from petsc4py import PETSc

    data, solutions = np.load(path), {}
    rows = len(data["b"])
    A = PETSc.Mat().createAIJ((rows, rows), csr=(data["indptr"], data["indices"], data["data"]))
    PETSc.Options()["pc_bjacobi_blocks"] = TILES
    for method in PETSC_METHODS:
        ksp, x = PETSc.KSP().create(), A.createVecRight()
        ksp.setOperators(A)
        ksp.setType(method)
        ksp.getPC().setType("bjacobi")
        ksp.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)
        ksp.setTolerances(rtol=TOLERANCE / 2, max_it=10_000)
        ksp.setFromOptions()
        try:
            ksp.solve(PETSc.Vec().createWithArray(data["b"]), x)
        except PETSc.Error:
            x.set(0)
        solutions |= {method: x.getArray().copy(), f"{method} iterations": ksp.getIterationNumber()}
    np.savez(path, **solutions)


def compare(path: Path, tiles: int, petsc: str | None) -> dict[str, str]:
    from scipy import sparse

    import ipusim
    from ipusim.errors import DoesNotFitError
    from ipusim.solvers.files import read_matrix

    A = read_matrix(path)
    b = A @ np.random.default_rng(0).standard_normal(A.shape[0])

    def verdict(x: np.ndarray, iterations: int) -> str:
        with np.errstate(all="ignore"):
            residual = np.linalg.norm(b - A @ x) / np.linalg.norm(b)
        return f"**{iterations:,}**" if residual <= TOLERANCE else f"{residual:.0e}" if residual < 1 else "failed"

    row, start = {"Matrix": path.name.partition(".")[0], "Rows": f"{A.shape[0]:,}"}, time.process_time()
    try:
        result = ipusim.solve(A, b, tiles=tiles, check=False)
        method = result.attempts[-1].method
        row |= {
            "ipusim": verdict(result.x, result.krylov_iterations),
            "By": method if result.converged else result.reason,
        }
    except DoesNotFitError:
        row |= {"ipusim": "failed", "By": "does not fit"}
    row["Host CPU seconds"] = f"{time.process_time() - start:.1f}"
    if petsc:
        # PETSc's ILU needs a stored diagonal.
        coo, every = A.tocoo(), np.arange(A.shape[0])
        places = np.concatenate([coo.coords, [every, every]], axis=1).astype(np.int32)
        full = sparse.csr_array((np.concatenate([coo.data, 0 * every]), tuple(places)), A.shape)
        with tempfile.TemporaryDirectory() as folder:
            file = str(Path(folder) / "system.npz")
            np.savez(file, indptr=full.indptr, indices=full.indices, data=full.data, b=b)
            subprocess.run([petsc, __file__, "--as-petsc", file], check=True)
            found = np.load(file)
            row |= {name: verdict(found[name], int(found[f"{name} iterations"])) for name in PETSC_METHODS}
    return row


def main() -> None:
    from ipusim.errors import InputError

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tiles", type=int, default=TILES, help="for ipusim")
    parser.add_argument("--petsc", help="a Python interpreter that has petsc4py")
    arguments, headed = parser.parse_args(), False
    for path in sorted(arguments.folder.iterdir()):
        if path.suffix == ".json" or "_b." in path.name:
            continue
        try:
            row = compare(path, arguments.tiles, arguments.petsc)
        except InputError as error:
            print(f"Skipped {error}", file=sys.stderr)
            continue
        if not headed:
            print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
            headed = True
        print(f"| {' | '.join(row.values())} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as-petsc"]:
        petsc_solutions(sys.argv[2])
    else:
        main()
