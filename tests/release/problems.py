"""The problems behind the checkpoints in stored/. A checkpoint resumes only its own problem, so never change these.

The data come from integer arithmetic, so that their bits depend on no random generator and no maths library.
"""

import lzma
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

import ipusim as ipu
from ipusim.solvers import Poisson, prepare

STORED = Path(__file__).with_name("stored")


def checkpoint(name, directory):
    """Unpack the checkpoint of "program", or of one of `SOLVES`, and give the directory to resume from."""
    packed = (STORED / f"{name}.zip.xz").read_bytes()
    (directory / "checkpoint.zip").write_bytes(lzma.decompress(packed))
    return directory


def scattered(size, seed):
    """Irregular multiples of 1/64 between -1 and 1."""
    index = np.arange(size)
    return ((seed * index**2 + 37 * index + seed) % 127 - 63) / 64


def grid_matrix(side, wind=0.0):
    """A five-point stencil on a square. It is symmetric and definite if there is no wind."""
    line = sparse.diags_array([-1 - wind, 2.125, -1 + wind], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.csr_array(sparse.kronsum(line, line))


def unevenly_scaled(A):
    """D A D, with entries of D from 1 to 7, so that equilibration has something to undo."""
    D = sparse.diags_array(1.0 + np.arange(A.shape[0]) * 3 % 7)
    return sparse.csr_array(D @ A @ D)


def rows_rotated(A):
    """A with zeros on its diagonal, so that its rows must be permuted."""
    return A[np.roll(np.arange(A.shape[0]), 5)]


@dataclass(frozen=True)
class Solve:
    """A call of `solve`. With `earlier_b`, it is the second solve of a prepared solver."""

    A: object
    b: np.ndarray | None
    config: object
    tiles: int
    x0: np.ndarray | None = None
    earlier_b: np.ndarray | None = None
    tolerance: float = 1e-9

    def run(self, on_start=lambda: None, **options):
        """`on_start` is called just before the solve that the checkpoint interrupts."""
        if self.earlier_b is None:
            on_start()
            return ipu.solve(self.A, self.b, self.config, x0=self.x0, tiles=self.tiles, **options)
        with prepare(self.A, self.config, tiles=self.tiles, **options) as solver:
            solver.solve(self.earlier_b)
            on_start()
            return solver.solve(self.b, self.x0)

    def system(self):
        """A and b, for SciPy."""
        A = self.A.tocsr()
        return A, A @ np.ones(A.shape[0]) if self.b is None else self.b


SYMMETRIC = unevenly_scaled(grid_matrix(8))
UNSYMMETRIC = unevenly_scaled(grid_matrix(8, wind=0.375))
B = 1000 * scattered(64, 5)
GUESS = scattered(64, 11)

SOLVES = {
    "mpir": Solve(Poisson(5, 4, 4), None, "mpir", tiles=4),
    "automatic": Solve(UNSYMMETRIC, B, None, tiles=3, x0=GUESS),
    "automatic-permuted": Solve(rows_rotated(UNSYMMETRIC), B, None, tiles=3),
    "mpir-cg": Solve(SYMMETRIC, B, "mpir-cg", tiles=3),
    "mpir-amg": Solve(Poisson(5, 5, 4), scattered(100, 7), "mpir-amg", tiles=2),
    "cg": Solve(grid_matrix(8), B, {"type": "CG", "relTolerance": 1e-5}, tiles=2, tolerance=1e-5),
    "prepared": Solve(UNSYMMETRIC, B, "mpir", tiles=2, x0=GUESS, earlier_b=scattered(64, 3)),
}

TABLE = np.arange(24, dtype=np.float32).reshape(6, 4)
PROGRAM_INPUTS = {"start": np.array([1, 2, 3, 4], np.float32)}


def running_totals():
    """A program that replaces each row of a remote table by `start` plus the rows up to it, and records its sum."""
    with ipu.Program(tiles=2) as program:
        table = ipu.remote_tensor(TABLE, name="table")
        total = ipu.input("start", 4)
        with ipu.repeat(len(TABLE)) as row:
            total += table.to_tiles(offset=row, rows=1)[0]
            ipu.copy(total.reshape(1, 4), table, offset=row)
            ipu.record("sum", total.sum())
        ipu.output("table", table)
        ipu.output("total", total)
    return program
