"""Data and results in Ray's object store. Import this only after `startup.connect`."""

from typing import Any

import numpy as np
import ray

from ipusim.errors import IpusimError, LostError, RunError
from ipusim.runtime.store import Shelf

# Smaller arrays travel inside the call that mentions them.
_PLASMA_BYTES = 1 << 16
_FULL = ray.exceptions.ObjectStoreFullError, ray.exceptions.OutOfDiskError
_NO_ROOM = (
    "Ray's object store is full, and so is the disk that it spills to. Free some space in Ray's temporary directory, "
    "or use smaller host and remote tensors."
)


class PlasmaShelf(Shelf):
    def put(self, array: np.ndarray) -> Any:
        try:
            return array if array.nbytes < _PLASMA_BYTES else ray.put(array)
        except _FULL:
            raise RunError(_NO_ROOM) from None

    def get(self, handle: Any) -> np.ndarray:
        return np.asarray(fetch(handle, "Data in Ray's object store") if isinstance(handle, ray.ObjectRef) else handle)


def fetch(reference: Any, what: str) -> Any:
    """The result of a task on `what`, with ipusim's own errors unwrapped."""
    try:
        return ray.get(reference)
    except ray.exceptions.RayError as error:
        cause = error.cause if isinstance(error, ray.exceptions.RayTaskError) else error
        if isinstance(cause, IpusimError):
            raise cause from None
        if isinstance(cause, MemoryError | ray.exceptions.OutOfMemoryError):
            raise LostError(f"{what} ran out of host memory. Use more nodes, or a smaller problem.") from None
        if isinstance(cause, _FULL):
            raise RunError(_NO_ROOM) from None
        if isinstance(cause, ray.exceptions.RayActorError) and cause.actor_init_failed:
            raise RunError(
                f"{what} could not start: {str(cause).strip().splitlines()[-1]}\n"
                "Every node needs the same versions of Python, Ray and ipusim."
            ) from None
        if isinstance(cause, ray.exceptions.RayActorError):
            raise LostError(f"{what} was lost: its process or its node has died.") from None
        if isinstance(cause, ray.exceptions.ObjectLostError):
            raise LostError(f"{what} was lost: the node or process that held its data has died.") from None
        if cause is error:
            raise LostError(f"{what} was lost ({type(error).__name__}).") from None
        raise
