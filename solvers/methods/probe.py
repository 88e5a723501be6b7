"""A test vector for estimating the size of an operator."""

from ipusim.dsl import Out, codelet, float32, tile_id, uint32, worker_range


@codelet(kind="workers")
def fill_erratically(v: Out) -> None:
    """Values between -1/2 and 1/2 from a hash, which have a share of every eigenvector."""
    for i in worker_range(len(v)):
        bits = (uint32(i) + uint32(tile_id()) * uint32(40503) + uint32(1)) * uint32(2654435761)
        bits = (bits ^ (bits >> 15)) * uint32(2246822519)
        v[i] = float32(bits >> 8) * 2.0**-24 - 0.5
