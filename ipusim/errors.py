"""Everything that a user can cause is one of these. The command line maps them to exit statuses."""


class IpusimError(Exception):
    """Base of all errors that ipusim raises on purpose."""

    exit_status = 1


class InputError(IpusimError, ValueError):
    """A file, configuration or argument that cannot be used."""

    exit_status = 2


class TraceError(InputError):
    """A mistake in DSL code, found while the program was being built."""


class DoesNotFitError(InputError):
    """The program needs more tile or remote memory than the machine has."""


class ForeignCheckpointError(InputError):
    """The checkpoint to resume from was saved by another program, or with other data."""


class RunError(IpusimError):
    """The run could not start or go on: a node died, say."""


class CodeletError(RunError):
    """A check failed inside a codelet: an index out of range, say."""


class LostError(RunError):
    """An actor, a node or an object is gone. The run can go on from a checkpoint."""
