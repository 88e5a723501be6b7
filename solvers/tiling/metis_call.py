"""One call of METIS. This file also runs as a script, so it imports nothing of ipusim.

METIS draws from the C library's random generator, of which a process has one. Ray's threads draw from it too, which
changes the parts. So a short call is made twice, to see that it was left alone, and any other gets its own process.
"""

import ctypes
import os
import pickle
import subprocess
import sys
import threading
from typing import NamedTuple

import numpy as np

# A part takes METIS as long as this many edges, and starting a process as long as that many.
_EDGES_PER_PART = 500
_EDGES_PER_PROCESS = 250_000
_one_at_a_time = threading.Lock()


class Call(NamedTuple):
    """A graph in CSR form with METIS's own integer type. With no `fractions`, the parts are equal."""

    parts: int
    starts: np.ndarray
    neighbours: np.ndarray
    strengths: np.ndarray | None
    weights: np.ndarray
    fractions: list[float] | None


def undisturbed(call: Call) -> np.ndarray:
    """The part of each vertex, whatever other threads do. Raises CalledProcessError if its process fails."""
    if len(call.neighbours) + _EDGES_PER_PART * call.parts < _EDGES_PER_PROCESS:
        next_draw = ctypes.CDLL(None).rand
        with _one_at_a_time:
            first = _parts(call), next_draw()
            second = _parts(call), next_draw()
        if all(map(np.array_equal, first, second)):
            return first[0]
    request = pickle.dumps(tuple(call))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, __file__], input=request, env=environment, capture_output=True, check=True)
    return np.frombuffer(done.stdout, np.int64).copy()


def _parts(call: Call) -> np.ndarray:
    import pymetis

    result = pymetis.part_graph(
        call.parts,
        pymetis.CSRAdjacency(call.starts, call.neighbours),
        vweights=call.weights,
        eweights=call.strengths,
        tpwgts=call.fractions,
        recursive=True,
        options=pymetis.Options(seed=0),
    )
    return np.asarray(result.vertex_part, np.int64)


if __name__ == "__main__":
    with open(os.dup(sys.stdout.fileno()), "wb") as answer:
        # METIS prints its complaints.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        answer.write(_parts(Call(*pickle.load(sys.stdin.buffer))).tobytes())
