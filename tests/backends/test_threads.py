"""One tile group whose calls are shared among threads."""

from multiprocessing import get_context

import pytest
from harness import assert_same_bits

from ipusim.backends.llvm import sliced, threads
from ipusim.backends.llvm.calls import NativeCall
from ipusim.launch import engine
from ipusim.solvers import Poisson, solve


@pytest.mark.parametrize("A", [Poisson(24, 18, 15), Poisson(24, 18, 15).tocsr()], ids=["in lockstep", "from slices"])
def test_threads_change_no_bit_and_no_cycle(A, monkeypatch):
    config = {"type": "PBiCGStab", "maxIterations": 20, "preconditioner": {"type": "ILU"}}
    monkeypatch.setattr(sliced, "_MIN_BYTES", 0)
    monkeypatch.setattr(engine, "usable_cores", lambda: 1)
    alone = solve(A, config=config, tiles=240)

    strides = set()
    divided = NativeCall.divided
    monkeypatch.setattr(NativeCall, "divided", lambda call, count: strides.add(call.stride) or divided(call, count))
    monkeypatch.setattr(engine, "usable_cores", lambda: 3)
    monkeypatch.setattr(threads, "_BYTES_PER_THREAD", 64)
    shared = solve(A, config=config, tiles=240)
    assert strides >= ({1, 8} if isinstance(A, Poisson) else {1})
    assert_same_bits(shared.x, alone.x)
    assert shared.cycles == alone.cycles


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_does_not_wait_for_the_threads_of_its_parent():
    chains = threads.ThreadedChains(2)

    def use_a_thread():
        chains._pool().submit(int).result(timeout=10)

    use_a_thread()
    child = get_context("fork").Process(target=use_a_thread)
    child.start()
    child.join()
    assert child.exitcode == 0
