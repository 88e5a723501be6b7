"""A 3 x 3 Gaussian blur of an image with channels, laid out as in Louw's benchmark (thorbenlouw/lbm-graphcore).

IPUs take bands of rows if those divide more evenly than the columns, and else bands of columns; tiles take nearly
square blocks. Halos go straight from block to block, so a column crosses pixel by pixel. Each worker then copies its
part of the block next to its halo, blurs it and copies it back. The profile of the original shows both copies.
"""

import itertools
import math

from ipusim import dsl
from ipusim.dsl import DType, In, InOut, Program, codelet, worker_id
from ipusim.errors import InputError
from ipusim.machine import Machine
from ipusim.validation.blocks import BlockGrid, Runs, joined, share

Range = tuple[int, int]


def blur_program(
    machine: Machine, ipus: int, height: int, width: int, channels: int, sweeps: int, dtype: DType, vectors: bool
) -> tuple[Program, BlockGrid]:
    """Its input and output "image" hold block after block. Pixels outside the image are zero.

    Without `vectors`, the loop over channels is written out, which keeps the kernel from using 64-bit operations.
    """
    blocks = image_blocks(machine, ipus, height, width, channels)
    halos = halos_of(blocks)
    copy_in, copy_out = map(codelet(kind="workers", style="vectors"), (pad, unpad))
    blur = codelet(kind="workers", style="vectors" if vectors else "plain")(sweep)
    with Program(ipus * machine.tiles_per_ipu, machine) as program:
        image = dsl.input("image", int(blocks.elements.sum()), dtype, blocks.mapping(blocks.elements))
        padded = dsl.zeros(int(blocks.padded_elements.sum()), dtype, blocks.mapping(blocks.padded_elements))
        results = dsl.empty_like(padded)
        size = blocks.size_table()
        with dsl.repeat(sweeps):
            dsl.copy_blocks(image, padded, *halos, halo=False)
            copy_in(padded, image, size, channels, machine.workers)
            blur(results, padded, size, channels, vectors, machine.workers)
            copy_out(image, results, size, channels, machine.workers)
        dsl.output("image", image)
    return program, blocks


def image_blocks(machine: Machine, ipus: int, height: int, width: int, channels: int) -> BlockGrid:
    axis = 0 if height % ipus / height < width % ipus / width else 1
    band_height, band_width = (height // ipus, width) if axis == 0 else (height, width // ipus)
    if not band_height * band_width:
        raise InputError(f"an image of {width} x {height} pixels cannot be cut for {ipus} IPUs.")
    tiles = machine.tiles_per_ipu
    columns = min(math.ceil(math.sqrt(tiles * band_width / band_height)), band_width, tiles)
    return BlockGrid((height, width), ipus, axis, (min(tiles // columns, band_height), columns), tiles, channels)


def halos_of(blocks: BlockGrid) -> Runs:
    return joined([blocks.halo_runs(way) for way in itertools.product((-1, 0, 1), repeat=2) if any(way)])


def _own_pixels(size: In, worker_count: int) -> tuple[Range, Range]:
    """A worker's ranges of y and x. The workers share the axis that divides more evenly."""
    height, width = size[0, 0], size[0, 1]
    by_rows = height % worker_count * width <= width % worker_count * height

    def own(length: int, is_shared: bool) -> Range:
        start, stop = share(length, worker_id(), worker_count)
        return start if is_shared else 0, stop if is_shared else length

    return own(height, by_rows), own(width, not by_rows)


def pad(padded: InOut, image: In, size: In, channels: int, worker_count: int) -> None:
    width = size[0, 1]
    ys, xs = _own_pixels(size, worker_count)
    for y in range(*ys):
        for i in range(xs[0] * channels, xs[1] * channels):
            padded[((y + 1) * (width + 2) + 1) * channels + i] = image[y * width * channels + i]


def unpad(image: InOut, results: In, size: In, channels: int, worker_count: int) -> None:
    """The `results` have the pitch of a padded block, and start at 0."""
    width = size[0, 1]
    ys, xs = _own_pixels(size, worker_count)
    for y in range(*ys):
        for i in range(xs[0] * channels, xs[1] * channels):
            image[y * width * channels + i] = results[y * (width + 2) * channels + i]


def sweep(results: InOut, padded: In, size: In, channels: int, vectors: bool, worker_count: int) -> None:
    width = size[0, 1]
    pitch = (width + 2) * channels

    def blurred(at: int) -> float:
        above, below = at - pitch, at + pitch
        corners = padded[above - channels] + padded[above + channels] + padded[below - channels]
        sides = padded[above] + padded[below] + padded[at - channels] + padded[at + channels]
        return 0.0625 * (corners + padded[below + channels]) + 0.125 * sides + 0.25 * padded[at]

    ys, xs = _own_pixels(size, worker_count)
    for y in range(*ys):
        row, padded_row = y * pitch, ((y + 1) * (width + 2) + 1) * channels
        for x in range(*xs):
            for channel in range(channels) if vectors else tuple(range(channels)):
                results[row + x * channels + channel] = blurred(padded_row + x * channels + channel)
