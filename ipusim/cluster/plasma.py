"""Data in Ray's object store. Import this only after `startup.connect`."""

import numpy as np
import ray

from ipusim.cluster.failures import diagnose
from ipusim.cluster.pages import let_go_of_plasma
from ipusim.runtime.store import PIECE_BYTES

# Smaller arrays travel inside the call that mentions them.
_PLASMA_BYTES = 1 << 16
_WHAT = "Data in Ray's object store"


class PlasmaStore:
    """The `Store` of a run on Ray. An array lasts no longer than the process that put it, and so than the run."""

    def put(self, array: np.ndarray) -> object:
        if array.nbytes < _PLASMA_BYTES:
            return array
        try:
            return ray.put(array)
        except ray.exceptions.RayError as error:
            raise diagnose(error, _WHAT) from None

    def get(self, handle: object) -> np.ndarray:
        try:
            array = np.asarray(ray.get(handle) if isinstance(handle, ray.ObjectRef) else handle)
        except ray.exceptions.RayError as error:
            raise diagnose(error, _WHAT) from None
        if array.nbytes >= PIECE_BYTES // 2:
            # Pieces this large come in a row, and the one before has been copied.
            let_go_of_plasma()
        return array
