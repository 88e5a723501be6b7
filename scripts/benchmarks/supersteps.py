"""The host's cost of going from one node to two, the controller's cost on 256, and an estimate for many nodes."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np
from hand_overs import mailbox_seconds, round_seconds
from many_nodes import GROUPS_PER_NODE, SIDE, Costs, LargeRun, Network
from measuring import ilu_bicgstab, medians, show
from stand_ins import WindowCosts, window_costs

import ipusim as ipu
from ipusim.cluster.startup import connect, loopback
from ipusim.runtime.controller import WINDOW_SECONDS
from ipusim.solvers import Matrix, Poisson, make_solver

Timer = Callable[[], float]

SWAPS = 50
SOLVES = 2
ITERATIONS = 50
# About as many float32 as a node of the estimate sends in a halo exchange.
HALO_NUMBERS = 6 * SIDE**2
BLOCKS = ((2, 2, 1), (4, 2, 2), (4, 4, 4), (8, 8, 4))
LOOPBACK = Network("As measured", 0, math.inf)
NETWORKS = (LOOPBACK, Network("100 Gbit/s, 10 µs", 10e-6, 12.5e9), Network("10 Gbit/s, 50 µs", 50e-6, 1.25e9))


@contextmanager
def cluster() -> Iterator[None]:
    """With 3 CPUs and 1, a first pair of groups shares a node and a second pair cannot."""
    with loopback():
        import ray
        from ray.cluster_utils import Cluster

        os.environ["RAY_worker_niceness"] = "0"
        nodes = Cluster()
        try:
            for cpus in (3, 1):
                nodes.add_node(num_cpus=cpus, resources={"TPU": 0}, include_dashboard=False)
            connect(nodes.address)
            yield
        finally:
            ray.shutdown()
            nodes.shutdown()


def nodes_of_runs() -> list[int]:
    """The number of nodes that each open session has, in ascending order."""
    from ray.util import placement_group_table

    granted = [each for each in placement_group_table().values() if each["state"] == "CREATED"]
    return sorted(len(set(each["bundles_to_node_id"].values())) for each in granted)


def within_and_across(timer: Callable[[], AbstractContextManager[Timer]], runs: int) -> dict[str, float]:
    """The medians of a timer that opens a session of two groups, on one node and on two."""
    time.sleep(2)  # Until Ray shows the CPUs of earlier groups as free.
    with timer() as within, timer() as across:
        assert nodes_of_runs() == [1, 2]
        return medians({"within": within, "across": across}, runs)


@contextmanager
def iteration_timer(matrix: Any, tiles: int, groups: int) -> Iterator[Timer]:
    """An ILU(0) BiCGStab iteration, from the time that the driver waits for a round of solves.

    The rounds follow each other in one run, so that neither the factorisation nor the rehearsals are timed.
    """
    ends_of_rounds = []

    def end_round(iterations: np.ndarray) -> None:
        assert iterations == ITERATIONS
        ends_of_rounds.append(session.superstep)

    with ipu.Program(tiles) as program:
        A = Matrix.from_host(matrix)
        solver = make_solver(A, ilu_bicgstab(ITERATIONS))
        b = A.distribute(np.random.default_rng(0).standard_normal(A.rows))
        x = A.distribute(0)
        with ipu.repeat(1_000_000):
            with ipu.repeat(SOLVES):
                x[...] = solver(b)
            ipu.callback(end_round, solver.iterations)
        ipu.output("x", x)

    with ipu.Session(program, groups=groups, runtime="ray" if groups > 1 else "inline") as session:
        session.start()
        while len(ends_of_rounds) < 2:
            session.step(500)
        supersteps = ends_of_rounds[1] - ends_of_rounds[0]

        def measure() -> float:
            start = time.perf_counter()
            session.step(supersteps)
            return (time.perf_counter() - start) / (SOLVES * ITERATIONS)

        yield measure


@contextmanager
def swap_timer(numbers: int, rounds: int) -> Iterator[Timer]:
    """Two groups swap this many numbers. A time includes the controller's, and a loop counter's once in `2 * SWAPS`."""
    with ipu.Program(2, machine=ipu.Machine.load(tile_bytes=1 << 23)) as program:
        x = ipu.tensor(np.ones((2, numbers), np.float32))
        y = ipu.zeros((2, numbers))
        with ipu.repeat(rounds):
            for _ in range(SWAPS):
                y[...] = x[::-1]
                x[...] = y[::-1]
        ipu.output("x", x)
    with ipu.Session(program, groups=2) as session:
        session.run()
        yield lambda: session.run().host_seconds["run"] / (2 * SWAPS * rounds)


def call_timer(calls: int = 300) -> Timer:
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


def compare_iterations() -> None:
    for side, target, runs in ((48, "1.5", 21), (100, "1.15", 7)):
        seconds = within_and_across(partial(iteration_timer, Poisson(side, side, side), 2944, 2), runs)
        work = f"ILU(0) BiCGStab iteration on {side}^3 Poisson, two nodes of one group"
        show(work, seconds["across"], seconds["within"], "ms", "one node of two", target)


def measure_rows() -> dict[str, float]:
    """One core's seconds for a row of an iteration. Only a generated grid has tiles that run in lockstep."""
    grid = Poisson(100, 100, 100)
    seconds = {}
    for kind, matrix in (("generated", grid), ("stored", grid.tocsr())):
        with iteration_timer(matrix, 1472, 1) as iteration:
            seconds[kind] = medians({kind: iteration}, runs=3)[kind] / grid.shape[0]
        print(f"One row of an iteration on one core, {kind}: {seconds[kind] * 1e9:.1f} ns", flush=True)
    return seconds


def measure_costs() -> Costs:
    halo_bytes = 4 * HALO_NUMBERS
    number = within_and_across(partial(swap_timer, 1, 200), runs=5)
    halo = within_and_across(partial(swap_timer, HALO_NUMBERS, 5), runs=5)
    whole_byte = (halo["across"] - number["across"]) / halo_bytes
    rounds = medians({"short": partial(round_seconds, 8, 5000), "long": partial(round_seconds, halo_bytes, 500)})
    message = rounds["short"]
    byte = (rounds["long"] - message) / halo_bytes
    costs = Costs(number["within"], number["across"], mailbox_seconds(), message, byte, max(whole_byte - byte, 0))
    call = medians({"call": call_timer()})["call"]
    print(f"A superstep within a node: {costs.within * 1e6:.1f} µs, and across nodes: {costs.across * 1e6:.1f} µs")
    print(f"A hand-over between cores: {costs.mailbox * 1e6:.2f} µs")
    print(f"A round between leaders: {message * 1e6:.1f} µs, and {byte * 1e9:.2f} ns for each byte")
    print(f"Packing and unpacking: {costs.packed_byte * 1e9:.2f} ns for each byte")
    print(f"An empty Ray actor call and its reply: {call * 1e6:.0f} µs", flush=True)
    return costs


def measure_controller(run: LargeRun, iteration_seconds: float) -> WindowCosts:
    window = window_costs(run.executable, run.topology, run.steps, iteration_seconds)
    print(
        f"A window for {run.nodes} nodes of {GROUPS_PER_NODE} groups lasts {window.length:.2f} s. Issuing it takes "
        f"{window.issuing * 1e3:.1f} ms: {window.issuing / window.length:.1%} of it (target 10% for 256 nodes), or "
        f"{window.issuing / WINDOW_SECONDS:.1%} of the shortest. The leaders are idle for {window.idle * 1e3:.0f} ms.",
        flush=True,
    )
    return window


def estimate(rows: dict[str, float], costs: Costs) -> None:
    """Efficiency is the share of the time that goes to computing."""
    lines = []
    for block in BLOCKS:
        run = LargeRun(block)
        exchanging = [run.exchanging(costs, network) for network in NETWORKS]
        window = measure_controller(run, run.computing(rows["generated"]) + exchanging[0])
        idle = window.idle / window.length
        cells = [str(run.nodes), f"{exchanging[0] * 1e3:.2f} ms", f"{idle:.1%}"]
        for exchange in exchanging:
            shares = [(1 - idle) * run.computing(row) / (run.computing(row) + exchange) for row in rows.values()]
            cells.append(" / ".join(f"{share:.0%}" for share in shares))
        lines.append(f"| {' | '.join(cells)} |")
    print(f"\n| Nodes | Exchanges | Controller | {' | '.join(network.name for network in NETWORKS)} |")
    print("|---" * (3 + len(NETWORKS)) + "|", *lines, sep="\n")
    print(f"\nEfficiencies are for a {' / a '.join(rows)} matrix. The target is 75% on 256 nodes, as measured.")


if __name__ == "__main__":
    with cluster():
        compare_iterations()
        estimate(measure_rows(), measure_costs())
