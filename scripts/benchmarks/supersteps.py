"""The host's cost of a superstep within a node and across nodes, and an estimate from those for many nodes."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from measuring import iteration_timer, medians

import ipusim as ipu
from ipusim.cluster.startup import connect, loopback
from ipusim.solvers import Poisson

SWAPS = 50
GRID_SIDE = 100
# The estimate's cluster, and the exchanges in an iteration of BiCGStab.
CORES, NETWORK_BYTES_PER_SECOND, ROWS_PER_IPU = 16, 1e9, 200**3
HALO_EXCHANGES, REDUCTIONS = 2, 3


@contextmanager
def two_nodes() -> Iterator[None]:
    """With 3 CPUs and 1, a first pair of groups shares a node and a second pair cannot."""
    with loopback():
        import ray
        from ray.cluster_utils import Cluster

        os.environ["RAY_worker_niceness"] = "0"
        cluster = Cluster()
        try:
            for cpus in (3, 1):
                cluster.add_node(num_cpus=cpus, resources={"TPU": 0}, include_dashboard=False)
            connect(cluster.address)
            yield
        finally:
            ray.shutdown()
            cluster.shutdown()


@contextmanager
def superstep_timer(rounds: int) -> Iterator[Callable[[], float]]:
    """Two tiles swap one number. The time includes the controller's, and a loop counter's once in `2 * SWAPS`."""
    with ipu.Program(2) as program:
        x, y = ipu.tensor(np.array([1, 2], np.float32)), ipu.zeros(2)
        with ipu.repeat(rounds):
            for _ in range(SWAPS):
                y[...] = x[::-1]
                x[...] = y[::-1]
        ipu.output("x", x)
    with ipu.Session(program, groups=2) as session:
        session.run()
        yield lambda: session.run().host_seconds["run"] / (2 * SWAPS * rounds)


def call_timer(calls: int = 300) -> Callable[[], float]:
    import ray

    @ray.remote(num_cpus=0)
    class Echo:
        def answer(self) -> None:
            pass

    actor = Echo.remote()  # type: ignore[attr-defined]

    def measure() -> float:
        began = time.perf_counter()
        for _ in range(calls):
            ray.get(actor.answer.remote())
        return (time.perf_counter() - began) / calls

    measure()
    return measure


def measure() -> dict[str, float]:
    """Median seconds. `row` is one core's time for one row in an ILU(0) BiCGStab iteration."""
    with two_nodes():
        with iteration_timer(Poisson(*[GRID_SIDE] * 3), 1472, 1) as iteration:
            row = medians({"row": lambda: iteration() / GRID_SIDE**3}, runs=3)
        with ExitStack() as stack:
            time.sleep(2)  # Until Ray shows those groups' CPUs as free.
            within = stack.enter_context(superstep_timer(2000))
            across = stack.enter_context(superstep_timer(10))
            return row | medians({"within": within, "across": across, "call": call_timer()})


def efficiency(seconds: dict[str, float], nodes: int, ipus_per_node: int) -> float:
    """The share of an iteration that is spent computing, if each node holds a cube of a 3D grid."""
    rows, neighbours = ipus_per_node * ROWS_PER_IPU, min(6, math.ceil(math.log2(nodes)))
    halo = neighbours * (seconds["across"] + 4 * rows ** (2 / 3) / NETWORK_BYTES_PER_SECOND)
    reduction = math.ceil(math.log2(nodes)) * seconds["across"] + 2 * CORES * seconds["within"]
    compute = rows / CORES * seconds["row"]
    return compute / (compute + HALO_EXCHANGES * halo + REDUCTIONS * reduction)


if __name__ == "__main__":
    seconds = measure()
    print("| Measured | Time | In Ray calls |\n|---|---|---|")
    for key, work in [
        ("within", "A superstep within a node"),
        ("across", "A superstep across nodes"),
        ("call", "An empty Ray actor call and its reply"),
    ]:
        print(f"| {work} | {seconds[key] * 1e6:,.1f} µs | {seconds[key] / seconds['call']:.2g} |")
    print(f"| One row of an ILU(0) BiCGStab iteration on one core | {seconds['row'] * 1e9:.0f} ns | |\n")
    print("| Nodes | Estimate, 1 IPU per node | Estimate, 4 IPUs per node |\n|---|---|---|")
    for nodes in (4, 16, 64, 256):
        print(f"| {nodes} | {efficiency(seconds, nodes, 1):.0%} | {efficiency(seconds, nodes, 4):.0%} |")
    print("\nThe target within a node is at most 0.01 Ray calls.")
