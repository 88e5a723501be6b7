"""Standardises the columns of a table that is larger than tile memory, by streaming it from remote memory twice."""

import numpy as np

import ipusim as ipu


def standardise(table, chunk_rows, tiles=4):
    """The number of rows must be a multiple of `chunk_rows`."""
    rows, columns = table.shape
    with ipu.Program(tiles) as program:
        stored = ipu.remote_tensor(table, ipu.float32, name="table")

        # Double words, because the variance is a small difference between two large sums.
        sums, squares = (ipu.zeros(columns, ipu.twofloat32, ipu.replicated()) for _ in range(2))
        with ipu.repeat(rows // chunk_rows) as i:
            chunk = stored.to_tiles(offset=i * chunk_rows, rows=chunk_rows).astype(ipu.twofloat32)
            sums += chunk.sum(axis=0)
            squares += chunk.sum_of_squares(axis=0)
        mean = sums / rows
        deviation = np.sqrt(squares / rows - mean**2)

        with ipu.repeat(rows // chunk_rows) as i:
            chunk = stored.to_tiles(offset=i * chunk_rows, rows=chunk_rows)
            ipu.copy(((chunk - mean) / deviation).astype(ipu.float32), stored, offset=i * chunk_rows)
        ipu.output("table", stored)
    return ipu.run(program)


if __name__ == "__main__":
    table = np.random.default_rng(0).normal(1000, 2, (200_000, 8)).astype(np.float32)
    result = standardise(table, chunk_rows=10_000)
    print(f"{table.nbytes:,} bytes went through 4 tiles that held at most {result.peak_tile_bytes:,} each")
    print("Column deviations:", result["table"].std(axis=0, dtype=float).round(6))
