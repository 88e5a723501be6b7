"""Use every required library through ipusim's commands, in the current directory, and check the solutions."""

import json
import subprocess
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import scipy.io
from pyarrow import parquet

from ipusim.solvers import Poisson


def ipusim(words: str) -> str:
    print(f"ipusim {words}", flush=True)
    return subprocess.run(["ipusim", *words.split()], check=True, stdout=subprocess.PIPE, text=True).stdout


def write_inputs(A: scipy.sparse.coo_array, b: np.ndarray) -> None:
    scipy.io.mmwrite("a.mtx", A, symmetry="general")
    scipy.io.savemat("a.mat", {"A": A.tocsc(), "b": b})
    parquet.write_table(pa.table({"row": A.row, "col": A.col, "value": A.data}), "a.parquet")
    np.savetxt("a.csv", np.column_stack([A.row, A.col, A.data]), delimiter=",")

    workbook = openpyxl.Workbook()
    for value in b.tolist():
        workbook.active.append([value])
    workbook.save("b.xlsx")

    with h5py.File("b.mat", "w", userblock_size=512) as file:
        file.create_dataset("b", data=b[None]).attrs["MATLAB_class"] = np.bytes_("double")
    with open("b.mat", "r+b") as header:
        header.write(b"MATLAB 7.3 MAT-file")


def main() -> None:
    A = Poisson(18, 18, 18).tocsr()  # enough entries for Arrow's parsers, and for several levels of multigrid
    b = np.random.default_rng(0).standard_normal(A.shape[0])
    write_inputs(A.tocoo(), b)
    for problem in (
        "-m a.mtx --rhs b.xlsx",
        "mpir-amg -m a.parquet --rhs b.mat",
        "mpir -m a.csv --rhs a.mat --partition metis-weighted",
        "mpir -m a.mat --rhs a.mat --groups 2 --checkpoint saved -d run",
    ):
        summary = json.loads(ipusim(f"solve {problem} -t 8 --solution x.npy --json"))
        residual = np.linalg.norm(b - A @ np.load("x.npy")) / np.linalg.norm(b)
        assert summary["converged"] and residual < 1e-8, (problem, residual)

    ipusim("report run")
    ipusim("fit mpir -p 8,8,8")
    ipusim("sweep mpir -p 8,8,8 -t 2,4 --runtime inline -d sweep")
    assert Path("run/report.html").stat().st_size and Path("sweep/sweep.png").stat().st_size
    assert "properties" in ipusim("schema")
    assert "--matrix" in ipusim("solve --help")
    ipusim("doctor")


if __name__ == "__main__":
    main()
