"""Memory and compile time for many IPUs. Memory is the peak PSS of all processes, Plasma included."""

import time

from measuring import GIB, solve_process

from ipusim.compiler import compile_graph
from ipusim.solvers import Poisson, build_program

TILES_PER_IPU = 1472


def compile_seconds(grid: Poisson, ipus: int) -> float:
    start = time.perf_counter()
    compile_graph(build_program(grid, config="mpir", tiles=ipus * TILES_PER_IPU)._graph)
    return time.perf_counter() - start


def main() -> None:
    for grid, ipus in ((Poisson(400, 400, 400), 64), (Poisson(400, 800, 800), 256)):
        print(
            f"mpir for {ipus} IPUs is built and compiled in {compile_seconds(grid, ipus):.1f} s (target 60)", flush=True
        )
    sixteen = ("-t", str(16 * TILES_PER_IPU), "--groups", "2")
    for name, arguments, target in (
        ("SpMV of 200^3 rows on each of 16 IPUs", ("spmv", "-p", "400,400,800"), "14, driver 2"),
        ("mpir on 256^3 Poisson over 16 IPUs", ("mpir", "-p", "256,256,256"), "8"),
    ):
        run = solve_process(*arguments, *sixteen)
        print(
            f"{name}: {run['total'] / GIB:.1f} GiB, driver {run['driver'] / GIB:.1f} GiB (target {target}); "
            f"{run['reason']} after {run['host_seconds']['run']:.0f} s of supersteps",
            flush=True,
        )


if __name__ == "__main__":
    main()
