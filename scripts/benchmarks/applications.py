"""Solve the systems in a folder with no config on a whole IPU, beside PETSc's best, and print a Markdown table.

    python scripts/benchmarks/applications.py FOLDER [NAME...] [--petsc PYTHON_WITH_PETSC4PY] [--rtol NAME=1e-6]

A system is NAME.npz with NAME_b.npy. If there is a NAME_modes.npy, both solvers get it as the near-null space.
PETSc runs in float64 on one process, with each of the settings below that applies. Its best is the one that reaches
the tolerance in the fewest iterations. It gets only real square systems. SciPy judges every solution by its true
residual, which for least squares is that of the normal equations.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import sparse

TILES = 1472
TOLERANCE = 1e-9
_GMRES = "-ksp_type fgmres -ksp_gmres_restart 100 -ksp_max_it 200"
_CG = "-ksp_type cg -ksp_max_it 300"
_SCHUR = (
    "-pc_type fieldsplit -pc_fieldsplit_detect_saddle_point -pc_fieldsplit_type schur "
    "-pc_fieldsplit_schur_fact_type upper -pc_fieldsplit_schur_precondition selfp -fieldsplit_0_ksp_type preonly "
    "-fieldsplit_1_ksp_type preonly -fieldsplit_1_pc_type jacobi -fieldsplit_0_pc_type"
)
SETTINGS = {
    "symmetric": {
        "CG, GAMG": f"{_CG} -pc_type gamg",
        "CG, BoomerAMG": f"{_CG} -pc_type hypre",
        "MINRES, Jacobi": "-ksp_type minres -pc_type jacobi -ksp_norm_type preconditioned",
    },
    "nonsymmetric": {
        "GMRES, GAMG": f"{_GMRES} -pc_type gamg",
        "GMRES, BoomerAMG": f"{_GMRES} -pc_type hypre",
        "GMRES, BoomerAMG with AIR": f"{_GMRES} -pc_type hypre -pc_hypre_boomeramg_restriction_type 2",
    },
    "saddle": {
        "GMRES, Schur with GAMG": f"{_GMRES} {_SCHUR} gamg",
        "GMRES, Schur with BoomerAMG": f"{_GMRES} {_SCHUR} hypre",
    },
}


def load(stem: Path) -> tuple[sparse.csr_array, np.ndarray, np.ndarray | None]:
    modes = Path(f"{stem}_modes.npy")
    A = sparse.csr_array(sparse.load_npz(f"{stem}.npz"))
    return A, np.load(f"{stem}_b.npy"), np.load(modes) if modes.exists() else None


def petsc_best(stem: Path, tolerance: float) -> str:
    """Runs in PETSc's own Python, which need not have ipusim."""
    from petsc4py import PETSc

    A, b, modes = load(stem)
    is_symmetric = abs(A - A.T).max() <= 1e-12 * abs(A).max()
    kind = "saddle" if not A.diagonal().all() else "symmetric" if is_symmetric else "nonsymmetric"
    size = {3: 2, 6: 3}.get(0 if modes is None else modes.shape[1], 1)
    matrix = PETSc.Mat().createAIJ(A.shape, bsize=size, csr=(A.indptr, A.indices, A.data))
    if modes is not None:
        vectors = [PETSc.Vec().createWithArray(column.copy()) for column in np.linalg.qr(modes)[0].T]
        matrix.setNearNullSpace(PETSc.NullSpace().create(vectors=vectors))
    if np.abs(A.sum(axis=1)).max() <= 1e-12 * abs(A).max():
        matrix.setNullSpace(PETSc.NullSpace().create(constant=True))

    solved = []
    for name, setting in SETTINGS[kind].items():
        if solved and name.startswith("MINRES"):
            continue
        options = PETSc.Options()
        for key in options.getAll():
            options.delValue(key)
        options.insertString(f"-ksp_norm_type unpreconditioned -ksp_rtol {tolerance / 2} -ksp_divtol 1e30 {setting}")
        solver, x = PETSc.KSP().create(), matrix.createVecRight()
        solver.setOperators(matrix)
        try:
            solver.setFromOptions()
            solver.solve(PETSc.Vec().createWithArray(b), x)
        except PETSc.Error:
            continue
        if np.linalg.norm(b - A @ x.getArray()) <= tolerance * np.linalg.norm(b):
            solved.append((solver.getIterationNumber(), name))
    return "{:,} | {}".format(*min(solved)) if solved else "failed | "


def ipusim_cells(stem: Path, tolerance: float) -> str:
    import ipusim

    A, b, modes = load(stem)
    start = time.process_time()
    result = ipusim.solve(A, b, tiles=TILES, rtol=tolerance, near_null_space=modes, runtime="inline", check=False)
    seconds = time.process_time() - start
    r = b - A @ result.x
    if A.shape[0] != A.shape[1]:
        r, b = (A.T.conj() @ vector for vector in (r, b))
    residual = np.linalg.norm(r) / np.linalg.norm(b)
    iterations = f"{result.krylov_iterations:,}" if residual <= tolerance else "failed"
    method = result.attempts[-1].method.removeprefix("float32 ").removesuffix(" in refinement")
    return f"{A.shape[0]:,} | {iterations} | {method} | {1e3 * result.device_seconds:.1f} | {seconds:.0f}"


def petsc_cells(python: str, stem: Path, tolerance: float) -> str:
    A = load(stem)[0]
    if np.iscomplexobj(A) or A.shape[0] != A.shape[1]:
        return "not run | "
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder) / "answer"
        subprocess.run([python, __file__, "--as-petsc", stem, str(tolerance), answer], check=True)
        return answer.read_text()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--petsc", help="a Python interpreter that has petsc4py and SciPy")
    parser.add_argument("--rtol", action="append", default=[], metavar="NAME=VALUE", help="in place of 1e-9")
    arguments = parser.parse_args()
    tolerances = dict(setting.split("=") for setting in arguments.rtol)
    titles = ["System", "Rows", "Iterations", "Method", "Modelled ms", "Host CPU seconds"]
    titles += ["PETSc's iterations", "PETSc's method"] * bool(arguments.petsc)
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for name in arguments.names or sorted(path.stem for path in arguments.folder.glob("*.npz")):
        stem = arguments.folder / name
        tolerance = float(tolerances.get(name, TOLERANCE))
        cells = [name, ipusim_cells(stem, tolerance)]
        if arguments.petsc:
            cells.append(petsc_cells(arguments.petsc, stem, tolerance))
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as-petsc"]:
        Path(sys.argv[4]).write_text(petsc_best(Path(sys.argv[2]), float(sys.argv[3])))
    else:
        main()
