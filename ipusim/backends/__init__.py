"""What runs a tile group's kernels and copies: native code, or the interpreter that defines their meaning."""

from ipusim.backends.interface import Backend
from ipusim.errors import InputError, RunError
from ipusim.machine import Machine

BACKENDS = ("llvm", "reference")


def make_backend(name: str, machine: Machine, checks: bool = False, threads: int = 1) -> Backend:
    """The backend of this name, or with `checks` the checking mode, for the tiles of a machine.

    The native one shares long calls among this many `threads`.
    """
    if name not in BACKENDS:
        raise InputError(f"There is no backend '{name}'. Use {' or '.join(BACKENDS)}.")
    # Each is imported only when it is chosen, so that the others work where llvmlite does not load.
    if checks:
        from ipusim.backends.checking import CheckingBackend

        return CheckingBackend(machine)
    if name == "reference":
        from ipusim.backends.reference import ReferenceBackend

        return ReferenceBackend(machine)
    try:
        from ipusim.backends.llvm import LlvmBackend
    except (ImportError, OSError) as error:
        raise RunError(
            f"llvmlite cannot be loaded ({error}). Reinstall it, or use the reference backend, which is far slower."
        ) from None
    return LlvmBackend(machine, threads)
