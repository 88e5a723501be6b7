"""What the library tells the user besides results and errors. It all goes through the logger "ipusim".

Notices show on standard error with no set-up. `logging.getLogger("ipusim").setLevel(logging.ERROR)` silences them. A
handler on that logger gets them instead, and so does a handler on the root logger that writes to the terminal.
"""

import logging
import sys
from contextlib import suppress

log = logging.getLogger("ipusim")


class _UnlessConfigured(logging.Handler):
    """A handler that writes to standard error, unless the application's own handlers take the notice."""

    def emit(self, record: logging.LogRecord) -> None:
        if len(log.handlers) > 1 or (log.propagate and _root_writes_to_terminal()):
            return
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # A closed pipe must not end a run.
        with suppress(OSError, ValueError):
            # The stream is looked up now, since progress bars and notebooks replace it.
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def _root_writes_to_terminal() -> bool:
    streams = [getattr(handler, "stream", None) for handler in logging.root.handlers]
    return sys.stderr in streams or sys.stdout in streams


log.addHandler(_UnlessConfigured())
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)
