"""A 3 x 3 Gaussian blur of an image with channels, laid out as in Louw's benchmark (thorbenlouw/lbm-graphcore).

IPUs take bands of rows if those divide more evenly than the columns, and else bands of columns; tiles take nearly
square blocks. Halos go straight from block to block, so a column crosses pixel by pixel. Each worker then copies its
part of the block next to its halo, as Poplar does, and blurs it.
"""

import itertools
import math
from collections.abc import Callable

from ipusim import dsl
from ipusim.dsl import DType, In, InOut, Program, codelet, worker_id, workers
from ipusim.errors import InputError
from ipusim.machine import Machine
from ipusim.validation.blocks import BlockGrid, joined, share

Range = tuple[int, int]


def blur_program(
    machine: Machine, ipus: int, height: int, width: int, channels: int, sweeps: int, dtype: DType, vectors: bool
) -> tuple[Program, BlockGrid]:
    """Its input and output "image" hold block after block. Pixels outside the image are zero.

    Without `vectors`, the loop over channels is written out, which keeps the kernel from using 64-bit operations.
    """
    axis = 0 if height % ipus / height < width % ipus / width else 1
    band_height, band_width = (height // ipus, width) if axis == 0 else (height, width // ipus)
    if not band_height * band_width:
        raise InputError(f"an image of {width} x {height} pixels cannot be cut for {ipus} IPUs.")
    tiles = machine.tiles_per_ipu
    columns = min(math.ceil(math.sqrt(tiles * band_width / band_height)), band_width, tiles)
    blocks = BlockGrid((height, width), ipus, axis, (min(tiles // columns, band_height), columns), tiles, channels)
    halos = joined([blocks.halo_runs(way) for way in itertools.product((-1, 0, 1), repeat=2) if any(way)])
    with Program(ipus * tiles, machine) as program:
        image = dsl.input("image", int(blocks.elements.sum()), dtype, blocks.mapping(blocks.elements))
        padded = dsl.zeros(int(blocks.padded_elements.sum()), dtype, blocks.mapping(blocks.padded_elements))
        size = blocks.size_table()
        with dsl.repeat(sweeps):
            dsl.copy_blocks(image, padded, *halos, halo=False)
            blur(image, padded, size, channels, vectors, machine.workers)
        dsl.output("image", image)
    return program, blocks


@codelet(kind="supervisor")
def blur(image: InOut, padded: InOut, size: In, channels: int, vectors: bool, worker_count: int) -> None:
    height, width = size[0, 0], size[0, 1]
    pitch = (width + 2) * channels
    by_rows = height % worker_count * width <= width % worker_count * height

    def own(length: int, is_shared: bool) -> Range:
        start, stop = share(length, worker_id(), worker_count)
        return start if is_shared else 0, stop if is_shared else length

    def blurred(at: int) -> float:
        above, below = at - pitch, at + pitch
        corners = padded[above - channels] + padded[above + channels] + padded[below - channels]
        sides = padded[above] + padded[below] + padded[at - channels] + padded[at + channels]
        return 0.0625 * (corners + padded[below + channels]) + 0.125 * sides + 0.25 * padded[at]

    for _ in workers():
        _pad(image, padded, own(height, by_rows), own(width, not by_rows), width, channels)
    for _ in workers():
        _sweep(image, blurred, own(height, by_rows), own(width, not by_rows), width, channels, vectors)


def _pad(image: InOut, padded: InOut, ys: Range, xs: Range, width: int, channels: int) -> None:
    for y in range(*ys):
        for i in range(xs[0] * channels, xs[1] * channels):
            padded[((y + 1) * (width + 2) + 1) * channels + i] = image[y * width * channels + i]


def _sweep(
    image: InOut, blurred: Callable[[int], float], ys: Range, xs: Range, width: int, channels: int, vectors: bool
) -> None:
    for y in range(*ys):
        row, padded_row = y * width * channels, ((y + 1) * (width + 2) + 1) * channels
        if vectors:
            for i in range(xs[0] * channels, xs[1] * channels):
                image[row + i] = blurred(padded_row + i)
        else:
            for x in range(*xs):
                for channel in tuple(range(channels)):
                    image[row + x * channels + channel] = blurred(padded_row + x * channels + channel)
