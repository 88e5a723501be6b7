from dataclasses import dataclass

import numpy as np
import pytest

import ipusim as ipu


@dataclass
class Tiles:
    """Runs a function of tensors on arrays, which are mapped in one of several ways."""

    tiles: int
    tiles_per_ipu: int
    mapping: str

    def program(self):
        return ipu.Program(self.tiles, ipu.Machine.load("gc200", tiles_per_ipu=self.tiles_per_ipu))

    def put(self, array):
        if self.mapping == "scattered" and array.size:
            owners = np.random.default_rng(array.size).integers(0, self.tiles, array.size)
            return ipu.tensor(array, mapping=ipu.by_owner(owners))
        return ipu.tensor(array, mapping=ipu.replicated() if self.mapping == "replicated" else None)

    def __call__(self, function, *arrays, **options):
        with self.program() as program:
            built = function(*map(self.put, arrays))
            several = isinstance(built, tuple | list)
            for number, value in enumerate(built if several else [built]):
                ipu.output(str(number), value)
        values = list(ipu.run(program, runtime="inline", **options).outputs.values())
        return values if several else values[0]


_PLACES = {
    "one IPU": Tiles(5, 1472, "linear"),
    "two IPUs": Tiles(8, 4, "scattered"),
    "replicated": Tiles(3, 1472, "replicated"),
}


@pytest.fixture(params=list(_PLACES)[:2], scope="session")
def on_tiles(request):
    return _PLACES[request.param]


@pytest.fixture(params=_PLACES, scope="session")
def on_any(request):
    """Also with replicated operands."""
    return _PLACES[request.param]


@pytest.fixture(scope="session")
def on_two_ipus():
    return Tiles(8, 4, "linear")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def finite_differences():
    def gradient(function, x, step=1e-5):
        """Of a scalar function of a float64 array."""
        nudges = step * np.eye(x.size).reshape(-1, *x.shape)
        return np.reshape([(function(x + nudge) - function(x - nudge)) / (2 * step) for nudge in nudges], x.shape)

    return gradient
