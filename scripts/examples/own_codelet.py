"""The Mandelbrot set, from a codelet whose loop ends at another time for each point.

Rows near the middle take longest, and a superstep lasts as long as its slowest tile. So the mapping decides the time.
"""

import numpy as np

import ipusim as ipu

TILES, LIMIT = 8, 100
REAL, IMAGINARY = np.float32(np.meshgrid(np.linspace(-2, 0.6, 72), np.linspace(-1.2, 1.2, 32)))


@ipu.codelet(kind="workers")
def escape_times(steps: ipu.Out, real: ipu.In, imaginary: ipu.In, limit: int):
    for row in range(len(steps)):  # This tile's rows, numbered from 0
        for column in ipu.worker_range(steps.shape[1]):  # This worker's columns
            x, y, step = 0.0, 0.0, 0
            while step < limit and x * x + y * y <= 4:
                x, y = x * x - y * y + real[row, column], 2 * x * y + imaginary[row, column]
                step += 1
            steps[row, column] = step


def draw(mapping):
    with ipu.Program(TILES) as program:
        steps = ipu.empty(REAL.shape, ipu.int32, mapping)
        escape_times(steps, ipu.tensor(REAL, mapping=mapping), ipu.tensor(IMAGINARY, mapping=mapping), LIMIT)
        ipu.output("steps", steps)
    return ipu.run(program)


if __name__ == "__main__":
    in_bands, dealt_out = draw(ipu.linear()), draw(ipu.by_owner(np.arange(len(REAL)) % TILES))
    print("\n".join("".join(row) for row in np.where(in_bands["steps"] == LIMIT, "#", ".")))
    print(f"Modelled cycles: {in_bands.cycles:,} with rows in bands, {dealt_out.cycles:,} with rows dealt out in turn")
