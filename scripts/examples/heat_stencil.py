"""Heat spreads through a plate on 4 IPUs. Each tile holds a strip of rows, and a halo row from each neighbour.

The plate's edges are kept at zero.
"""

import numpy as np

import ipusim as ipu


@ipu.codelet(kind="workers")
def diffuse(new: ipu.Out, old: ipu.In, halo: ipu.In, rate: float):
    rows, columns = old.shape
    for i in range(rows):
        for j in ipu.worker_range(columns):
            above = old[i - 1, j] if i > 0 else halo[0, j]
            below = old[i + 1, j] if i < rows - 1 else halo[1, j]
            left = old[i, j - 1] if j > 0 else 0
            right = old[i, j + 1] if j < columns - 1 else 0
            new[i, j] = old[i, j] + rate * (above + below + left + right - 4 * old[i, j])


def simulate(start, steps, rate=0.2, machine="pod4", **options):
    """`start` needs at least one row for each tile."""
    with ipu.Program(machine=machine) as program:
        plate = ipu.tensor(start, ipu.float32, name="plate")
        width, tiles = plate.shape[1], program.tiles
        halo = ipu.zeros((2 * tiles, width), mapping=ipu.counts([2] * tiles), name="halo")

        # Where a strip begins, the row before goes to this tile's halo, and the first row to the previous tile's.
        tile = np.arange(1, tiles)
        first_row = np.searchsorted(plate[:, 0].owners(), tile)
        plate_rows, halo_rows = np.append(first_row - 1, first_row), np.append(2 * tile, 2 * tile - 1)

        with ipu.repeat(steps):
            ipu.copy_blocks(plate, halo, plate_rows * width, halo_rows * width, width)
            warmer = ipu.empty_like(plate)
            diffuse(warmer, plate, halo, rate)
            plate[...] = warmer
        ipu.output("plate", plate)
        ipu.output("hottest", plate.max())
    return ipu.run(program, **options)


if __name__ == "__main__":
    start = np.zeros((2 * 5888, 64), np.float32)
    start[2940:2948, 28:36] = 100  # Across the border between the first two IPUs
    result = simulate(start, steps=50)
    print(f"Hottest point after 50 steps: {result['hottest']:.2f}")
    print(f"{result.supersteps} supersteps, {result.device_seconds * 1e6:.0f} microseconds modelled")
