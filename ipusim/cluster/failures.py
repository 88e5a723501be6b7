"""Turns Ray's exceptions into diagnoses. Import this only after `startup.connect`."""

from ray import exceptions

from ipusim.errors import IpusimError, LostError, RunError


def diagnose(error: BaseException, what: str) -> BaseException:
    """The error to raise for the failure of a call on `what`. One that ipusim raised there comes back as it was."""
    cause = error.cause if isinstance(error, exceptions.RayTaskError) else error
    if isinstance(cause, IpusimError):
        return cause
    if isinstance(cause, MemoryError | exceptions.OutOfMemoryError):
        return LostError(f"{what} ran out of host memory. Use more nodes, or a smaller problem.")
    if isinstance(cause, exceptions.ObjectStoreFullError | exceptions.OutOfDiskError):
        return RunError(
            "Ray's object store is full, and so is the disk that it spills to. Free some space in Ray's temporary "
            "directory, or use smaller host and remote tensors."
        )
    if isinstance(cause, OSError):
        return cause
    if isinstance(cause, exceptions.RayActorError) and cause.actor_init_failed:
        last_line = str(cause).strip().splitlines()[-1]
        return RunError(
            f"{what} could not start: {last_line}\nEvery node needs the same versions of Python, Ray and ipusim."
        )
    if isinstance(cause, exceptions.RayActorError):
        return LostError(f"{what} was lost: its process or its node has died.")
    if isinstance(cause, exceptions.ObjectLostError):
        return LostError(f"{what} was lost: the node or process that held its data has died.")
    if cause is error and isinstance(error, exceptions.RayError):
        return LostError(f"{what} was lost ({type(error).__name__}).")
    return error
