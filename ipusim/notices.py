"""What the library tells the user besides results and errors. It all goes through the logger "ipusim".

Notices show on standard error with no set-up. `logging.getLogger("ipusim").setLevel(logging.ERROR)` silences them, and
an application that configures logging gets them in its own handlers instead.
"""

import logging
import sys

log = logging.getLogger("ipusim")


class _UnlessConfigured(logging.Handler):
    """A handler that writes to standard error, unless the application's own handlers already show the notice."""

    def emit(self, record: logging.LogRecord) -> None:
        others = [handler for handler in log.handlers if handler is not self]
        if log.propagate:
            others += logging.root.handlers
        streams = [getattr(handler, "stream", None) for handler in others]
        if sys.stderr not in streams and sys.stdout not in streams:
            prefix = "Warning: " if record.levelno >= logging.WARNING else ""
            # The stream is looked up now, since progress bars and notebooks replace it.
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)


log.addHandler(_UnlessConfigured())
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)
