"""What the benchmarks share: alternating runs, whole processes with their memory, and the table that they print."""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from ipusim.solvers import prepare

GIB = 1 << 30
# Both solves are long enough to run from sliced copies, or their difference would be too small.
_FEW, _MANY = 20, 60


def medians(measures: dict[str, Callable[[], float]], runs: int = 5) -> dict[str, float]:
    """Take turns, so that a change in the machine's load touches all alike."""
    samples = [{name: measure() for name, measure in measures.items()} for _ in range(runs)]
    return {name: statistics.median(sample[name] for sample in samples) for name in measures}


def show(work: str, ours: float, peer: float, unit: str, peer_name: str, target: str = "") -> None:
    scale = {"s": 1, "ms": 1e3, "GiB": 1 / GIB}[unit]
    line = f"{work}: {ours * scale:.3g} {unit}; {peer_name} {peer * scale:.3g} {unit}; ratio {ours / peer:.2f}"
    print(line + (f" (target {target})" if target else ""), flush=True)


def ilu_bicgstab(iterations: int) -> dict[str, Any]:
    return {"type": "PBiCGStab", "maxIterations": iterations, "preconditioner": {"type": "ILU"}}


@contextlib.contextmanager
def iteration_timer(A: Any, tiles: int, groups: int) -> Iterator[Callable[[], float]]:
    """Gives the seconds of an ILU(0) BiCGStab iteration, as the difference of two solves, so without factorising."""
    with contextlib.ExitStack() as stack:
        configs = [ilu_bicgstab(_FEW), ilu_bicgstab(_MANY)]
        solvers = [stack.enter_context(prepare(A, config, tiles=tiles, groups=groups)) for config in configs]

        def measure() -> float:
            few, many = (solver.solve() for solver in solvers)
            return float((many.host_seconds["run"] - few.host_seconds["run"]) / (many.iterations - few.iterations))

        measure()
        yield measure


def solve_process(*arguments: str) -> dict[str, Any]:
    """The JSON summary of `ipusim solve`, with the peak PSS of the `driver` and of all processes in `total`."""
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen([sys.executable, "-m", "ipusim", "solve", *arguments, "--json"], stdout=output)
        peaks = {"driver": 0, "total": 0}
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                sizes = [member.memory_full_info().pss for member in (process, *process.children(recursive=True))]
                peaks = {"driver": max(peaks["driver"], sizes[0]), "total": max(peaks["total"], sum(sizes))}
            # Reading a large process's PSS takes a core for a while.
            time.sleep(0.1 + peaks["total"] / GIB / 8)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        output.seek(0)
        return dict(json.load(output)) | peaks
