"""The fingerprints by which a run recognises its checkpoints."""

import functools
import hashlib
from collections.abc import Mapping
from importlib import metadata, util
from pathlib import Path

import numpy as np

from ipusim.ir.layout import digest
from ipusim.ir.program import Graph, Source, Variable
from ipusim.launch.values import in_element_order
from ipusim.launch.work import Data, Work
from ipusim.runtime.checkpoints.codec import fingerprint
from ipusim.version import __version__

# These decide partitions and multigrid levels, and so what a solve traces.
_LIBRARIES = ("numpy", "scipy", "pymetis", "pyamg")


@functools.cache
def this_build() -> str:
    """A name that changes whenever the same script might be traced in another way."""
    state = hashlib.sha256()
    for package in ("ipusim", "ipusim.solvers"):
        spec = util.find_spec(package)
        assert spec and spec.origin
        for path in sorted(Path(spec.origin).parent.rglob("*.py")):
            state.update(path.read_bytes())
    for library in _LIBRARIES:
        state.update(metadata.version(library).encode())
    return f"{__version__}+{state.hexdigest()[:16]}"


def program_fingerprint(graph: Graph) -> str:
    return fingerprint([graph.tiles, graph.main, graph.functions, graph.inputs, graph.outputs])


def data_fingerprint(contents: Mapping[Variable, Data]) -> str:
    in_order = [contents[variable] for variable in sorted(contents, key=lambda variable: variable.id)]
    return fingerprint([data.fingerprint() if isinstance(data, Source) else digest(data) for data in in_order])


def task_fingerprint(work: Work) -> str:
    """Stands for all that the user's code shows of a run: what goes in, the form of what comes out, and its calls."""
    executable = work.executable

    def described(variable: Variable) -> list[object]:
        return [variable.shape, variable.dtype, _values_fingerprint(variable, work.contents.get(variable))]

    given = [described(variable) for variable in work.given]
    inputs = {name: described(variable) for name, variable in executable.inputs.items()}
    outputs = {name: [variable.shape, variable.dtype] for name, variable in executable.outputs.items()}
    prints_and_callbacks = sum(channel.record is None for channel in work.channels)
    return fingerprint([executable.tiles, given, inputs, outputs, prints_and_callbacks])


def _values_fingerprint(variable: Variable, data: Data | None) -> str | None:
    """In the user's order of elements, since a later release may store them in another."""
    if isinstance(data, np.ndarray):
        return digest(in_element_order(variable, data))
    return None if data is None else data.fingerprint()
