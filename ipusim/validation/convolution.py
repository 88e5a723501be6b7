"""The 3 x 3 Gaussian blur as a library's convolution makes it: on the matrix unit, between two rearranging copies.

A tile's padded block is taken as one long line of pixels, in groups that fill the depth of a panel. For each row of the
window, a group of results is its own group of inputs times a banded matrix, plus the next group times another.
"""

import numpy as np

from ipusim import dsl
from ipusim.compiler.costs.work import PANEL_DEPTH_BYTES
from ipusim.dsl import DType, In, Out, Program, codelet, matrix_multiply
from ipusim.machine import Machine
from ipusim.validation.blocks import BlockGrid
from ipusim.validation.blur import halos_of, image_blocks, pad, unpad

GAUSSIAN = np.outer([1, 2, 1], [1, 2, 1]) / 16


def convolution_program(
    machine: Machine, ipus: int, height: int, width: int, channels: int, sweeps: int, dtype: DType
) -> tuple[Program, BlockGrid]:
    """Its input and output "image" hold block after block. Pixels outside the image are zero."""
    group = max(PANEL_DEPTH_BYTES // (channels * dtype.itemsize), 2)
    blocks = image_blocks(machine, ipus, height, width, channels)
    # The last group of results reads past the end of the block.
    blocks.padded_elements += 2 * group * channels
    groups = -(-blocks.sizes[:, 0] * (blocks.sizes[:, 1] + 2) // group)
    halos = halos_of(blocks)
    copy_in, copy_out = map(codelet(kind="workers", style="assembly"), (pad, unpad))
    with Program(ipus * machine.tiles_per_ipu, machine) as program:
        image = dsl.input("image", int(blocks.elements.sum()), dtype, blocks.mapping(blocks.elements))
        padded = dsl.zeros(int(blocks.padded_elements.sum()), dtype, blocks.mapping(blocks.padded_elements))
        line = dsl.empty((int(groups.sum()), group * channels), dtype, blocks.mapping(groups))
        bands = dsl.tensor(_bands(group, channels), dtype, dsl.replicated(), "weights")
        size = blocks.size_table()
        with dsl.repeat(sweeps):
            dsl.copy_blocks(image, padded, *halos, halo=False)
            copy_in(padded, image, size, channels, machine.workers)
            _convolve(line, padded, bands, size, channels)
            copy_out(image, line.reshape(-1), size, channels, machine.workers)
        dsl.output("image", image)
    return program, blocks


def _bands(group: int, channels: int) -> np.ndarray:
    """The two matrices for each row of the window. Result pixel j takes tap q from input pixel j + q."""
    by_pixel = [sum(weight * np.eye(2 * group, group, -q) for q, weight in enumerate(taps)) for taps in GAUSSIAN]
    side = group * channels
    return np.array([np.kron(band, np.eye(channels)) for band in by_pixel]).reshape(3, 2, side, side)


@codelet
def _convolve(line: Out, padded: In, bands: In, size: In, channels: int) -> None:
    groups, side = line.shape
    pitch = (size[0, 1] + 2) * channels
    for row, later in ((0, 0), (0, 1), (1, 0), (1, 1), (2, 0), (2, 1)):
        first = row * pitch + later * side
        inputs = padded[first : first + groups * side].reshape(-1, side)
        matrix_multiply(line, inputs, bands[row, later], row + later > 0)
