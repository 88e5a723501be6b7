"""Lets recorders have a last word when the process is told to end, as a batch system does at its time limit.

SIGTERM and SIGHUP are caught only while a run is being recorded, and only if the user's program has not set handlers of
its own. The process then still ends by that signal.
"""

import os
import signal
import threading
from collections.abc import Callable
from types import FrameType

_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_last_words: list[Callable[[], None]] = []
# A forked child, such as a worker of a pool, inherits the handlers, but the runs are its parent's.
os.register_at_fork(after_in_child=_last_words.clear)


def call_first(last_word: Callable[[], None]) -> None:
    if last_word not in _last_words:
        _last_words.append(last_word)
    _replace_handlers(signal.SIG_DFL, _end)


def forget(last_word: Callable[[], None]) -> None:
    if last_word in _last_words:
        _last_words.remove(last_word)
    if not _last_words:
        _replace_handlers(_end, signal.SIG_DFL)


def _replace_handlers(old: object, new: signal.Handlers | Callable[[int, FrameType | None], None]) -> None:
    # Python lets no other thread do this.
    if threading.current_thread() is threading.main_thread():
        for number in _SIGNALS:
            if signal.getsignal(number) == old:
                signal.signal(number, new)


def _end(number: int, frame: FrameType | None) -> None:
    try:
        for last_word in list(_last_words):
            last_word()
    finally:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
