"""Time a float32 product of two 2048 x 2048 matrices on 1,472 tiles beside NumPy's, both on one core."""

import os
import time
from collections.abc import Callable

# The BLAS libraries read these when NumPy is first imported.
os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

import numpy as np
from measuring import medians, show

import ipusim

SIDE = 2048
TILES = 1472


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure() -> dict[str, float]:
    """CPU seconds. A run loads both matrices and reads the product; the first also compiles, and maps the memory."""
    a, b = np.random.default_rng(0).standard_normal((2, SIDE, SIDE), np.float32)
    start = time.process_time()
    with ipusim.Program(TILES) as program:
        ipusim.output("c", ipusim.ops.matmul(ipusim.input("a", a.shape), ipusim.input("b", b.shape)))
    with ipusim.Session(program, runtime="inline", groups=1) as session:
        product = session.run({"a": a, "b": b})["c"]
        first = time.process_time() - start
        np.testing.assert_allclose(product, a @ b, atol=1e-3)
        return {"first": first} | medians(
            {
                "ipusim": lambda: cpu_seconds(lambda: session.run({"a": a, "b": b})),
                "numpy": lambda: cpu_seconds(lambda: a @ b),
            }
        )


if __name__ == "__main__":
    seconds = measure()
    show(f"float32 matmul, {SIDE} cubed on {TILES:,} tiles", seconds["ipusim"], seconds["numpy"], "s", "NumPy", "4")
    show("The same with tracing, compiling and the first run", seconds["first"], seconds["numpy"], "s", "NumPy")
