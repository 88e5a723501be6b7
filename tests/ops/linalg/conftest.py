import numpy as np
import pytest

import ipusim

# Seven tiles of the first are two IPUs.
SPLIT = ipusim.Machine.load("gc200", tiles_per_ipu=4)


def _compute(function, *arrays, tiles=7, machine=None, mapping=None, dtype=None, **options):
    """`function` of the arrays on the tiles. Up to 8 tiles span two IPUs, and more are part of one."""
    with ipusim.Program(tiles, machine or (SPLIT if tiles <= 8 else "gc200")) as program:
        made = function(*(ipusim.tensor(array, dtype, mapping and mapping(array)) for array in arrays))
        for number, value in enumerate(made if isinstance(made, tuple | list) else [made]):
            ipusim.output(str(number), value)
    outputs = list(ipusim.run(program, runtime="inline", **options).outputs.values())
    return outputs if isinstance(made, tuple | list) else outputs[0]


@pytest.fixture(scope="session")
def compute():
    return _compute


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape, dtype=np.float32: rng.standard_normal(shape).astype(dtype)


@pytest.fixture(scope="session")
def scattered():
    """A mapping that puts each element on a random one of seven tiles."""
    return lambda array: ipusim.by_owner(np.random.default_rng(1).integers(0, 7, array.size))
