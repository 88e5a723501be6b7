"""Threads that share a session, or a prepared solver, each get their own answer."""

import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import ipusim as ipu
from ipusim.solvers import Poisson, prepare

THREADS = 8


def on_threads(work):
    """What `work(number)` gives in each thread. They all start at once."""
    barrier = threading.Barrier(THREADS)

    def together(number):
        barrier.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(together, range(THREADS)))


def test_threads_share_a_session():
    with ipu.Program(2) as program:
        x = ipu.input("x", 4)
        runs = ipu.tensor(np.zeros(4, np.float32), persistent=True)
        runs += 1
        with ipu.repeat(4):
            x *= 0.5
            ipu.record("sum", x.sum())
        ipu.output("x", x)
        ipu.output("runs", runs)
    with ipu.Session(program, window=1) as session:
        answers = on_threads(lambda number: [session.run({"x": np.full(4, number)}) for _ in range(3)])
    for number, results in enumerate(answers):
        for result in results:
            assert result["x"].tolist() == [number / 16] * 4
            assert result.records["sum"] == [(2 * number,), (number,), (number / 2,), (number / 4,)]
    assert sorted(result["runs"][0] for results in answers for result in results) == list(range(1, 3 * THREADS + 1))


def test_threads_share_a_prepared_solver():
    A = Poisson(4, 4, 4).tocsr()
    planted = np.random.default_rng(0).standard_normal((THREADS, 64))
    with prepare(A, {"type": "CG", "relTolerance": 1e-5}, tiles=2) as solver:
        results = on_threads(lambda number: solver.solve(A @ planted[number]))
        alone = [solver.solve(A @ x) for x in planted]
    for x, result, expected in zip(planted, results, alone, strict=True):
        np.testing.assert_allclose(result.x, x, atol=1e-3)
        assert (result.history, result.cycles) == (expected.history, expected.cycles)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_its_parents_prepared_solver():
    with prepare(Poisson(4, 4, 4), "mpir", tiles=2, runtime="inline") as solver:
        expected = solver.solve().x
        child = get_context("fork").Process(target=lambda: np.testing.assert_array_equal(solver.solve().x, expected))
        child.start()
        child.join(60)
        child.kill()
    assert child.exitcode == 0
