"""The set-up in stages: how it grows with the rows, and how little of a large matrix the driver holds.

Memory is the peak PSS, in which a page of Plasma counts in part for each process that has touched it.
"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from measuring import GIB, show, solve_process
from pyarrow import parquet

from ipusim.cluster.startup import loopback
from ipusim.solvers import Poisson

TILES_PER_IPU = 1472
ROWS_PER_GROUP = 1 << 17


def write_diffusion(path: Path, grid: Poisson) -> None:
    """A seven-point matrix whose couplings all differ, so that no two tiles are alike."""
    schema = pa.schema({"row": pa.int32(), "col": pa.int32(), "value": pa.float64()})
    with parquet.ParquetWriter(path, schema) as writer:
        for start in range(0, grid.shape[0], ROWS_PER_GROUP):
            own = np.arange(start, min(start + ROWS_PER_GROUP, grid.shape[0]))
            _, columns, starts = grid.rows(own)
            rows = np.repeat(own, np.diff(starts))
            values = np.where(rows == columns, 0, -1.5 + np.sin(rows + columns) / 2)
            values[rows == columns] = 0.01 - np.add.reduceat(values, starts[:-1])
            writer.write_table(pa.table([rows, columns, values], schema=schema))


def growth(folder: str) -> None:
    runs = []
    for grid in (Poisson(74, 74, 74), Poisson(160, 160, 160)):
        write_diffusion(Path(folder, "A.parquet"), grid)
        runs.append(solve_process("-m", f"{folder}/A.parquet", "--runtime", "inline"))
    small, large = runs
    work = f"Set-up of {large['rows']:,} stored rows"
    peer = f"{small['rows']:,} rows"
    show(work, large["host_seconds"]["setup"], small["host_seconds"]["setup"], "s", peer, "12")
    show(f"{work}, memory of the whole solve", large["total"], small["total"], "GiB", peer, "12")


def multigrid() -> None:
    run = solve_process("mpir-amg", "-p", "256,256,256", "-t", str(16 * TILES_PER_IPU))
    print(
        f"mpir-amg on 256^3 Poisson over 16 IPUs: {run['krylov_iterations']} iterations (target 25); "
        f"driver {run['driver'] / GIB:.2f} GiB (target 1), all processes {run['total'] / GIB:.1f} GiB (target 12); "
        f"{times(run)}",
        flush=True,
    )


def file_on_two_nodes(folder: str) -> None:
    grid = Poisson(244, 244, 244)
    write_diffusion(Path(folder, "A.parquet"), grid)
    with loopback():
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for _ in range(2):
                sizes = {"memory": 6 * GIB, "object_store_memory": 3 * GIB}
                cluster.add_node(num_cpus=1, resources={"TPU": 0}, include_dashboard=False, **sizes)
            run = solve_process("-m", f"{folder}/A.parquet", "--address", cluster.address, "--groups", "2")
        finally:
            cluster.shutdown()
    print(
        f"A Parquet file of {grid.nnz:,} entries on two nodes: {run['reason']}; "
        f"driver {run['driver'] / GIB:.2f} GiB (target 1); {times(run)}",
        flush=True,
    )


def times(run: dict) -> str:
    return ", ".join(f"{phase} {seconds:.0f} s" for phase, seconds in run["host_seconds"].items())


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        growth(folder)
        multigrid()
        file_on_two_nodes(folder)


if __name__ == "__main__":
    main()
