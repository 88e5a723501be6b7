"""Compiles LLVM IR for the host, keeps the object code on disk, and loads it for as long as it is used."""

import functools
import hashlib
import itertools
import re
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable

import llvmlite.binding as llvm

from ipusim.backends.libm import address_of
from ipusim.backends.llvm.emitter import emit, this_host
from ipusim.backends.llvm.operations import LIBRARY_PREFIX
from ipusim.cache import cached, is_cached
from ipusim.errors import RunError

# This many of the latest libraries stay loaded when nothing uses them, since the next program often has them too.
_KEPT_LIBRARIES = 256
# A linker keeps about 9 kB for each library that it ever loaded, so it is replaced after this many.
_LIBRARIES_PER_LINKER = 64

_lock = threading.Lock()
_recent: OrderedDict[str, "Library"] = OrderedDict()
_library_numbers = itertools.count()


class Library:
    """A module's code in memory. It is unloaded with this object, so whatever keeps an address must keep this too."""

    def __init__(self, code: llvm.ResourceTracker, linker: llvm.LLJIT) -> None:
        self._code = code
        # The finalizer holds the linker, which the garbage collector could otherwise destroy before its code.
        finalizer = weakref.finalize(self, lambda code, linker: code.close(), code, linker)
        # At exit, another thread may still be running the code.
        finalizer.atexit = False

    def address(self, name: str) -> int:
        """The address of one of the functions that were asked for."""
        return int(self._code[name])


def load(
    text: str, names: tuple[str, ...] = ("entry",), fast: bool = True, made: Callable[[], bytes] | None = None
) -> Library:
    """The module `text`, ready to call by these function names. Code that is not `fast` compiles sooner.

    `made` gives the object code if another process has compiled it, and otherwise nothing.
    """
    with _lock:
        key = _key(text, fast)
        if key not in _recent:
            object_code = cached("kernels", key, lambda: (made and made()) or emit(text, this_host().machine, fast))
            imports = set(re.findall(rf"@{LIBRARY_PREFIX}(\w+)", text))
            _recent[key] = _link(object_code, imports, names)
        _recent.move_to_end(key)
        while len(_recent) > _KEPT_LIBRARIES:
            _recent.popitem(last=False)
        return _recent[key]


def is_compiled(text: str, fast: bool) -> bool:
    with _lock:
        key = _key(text, fast)
        return key in _recent or is_cached("kernels", key)


def _key(text: str, fast: bool) -> str:
    return hashlib.sha256(f"{this_host().description}\n{fast}\n{text}".encode()).hexdigest()


def _link(object_code: bytes, imports: set[str], exports: tuple[str, ...]) -> Library:
    """Object code, loaded. `imports` are the functions of the C library that it calls."""
    builder = llvm.JITLibraryBuilder()
    builder.add_object_img(object_code)
    builder.add_current_process()
    for symbol in imports:
        builder.import_symbol(LIBRARY_PREFIX + symbol, address_of(symbol))
    for name in exports:
        builder.export_symbol(name)

    # A linker takes each name only once, even after that library was unloaded.
    number = next(_library_numbers)
    linker = _linker(number // _LIBRARIES_PER_LINKER)
    try:
        code = builder.link(linker, f"library{number}")
    except RuntimeError as error:
        raise RunError(f"A kernel needs what this host lacks: {error}. The reference backend can run it.") from None
    return Library(code, linker)


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> llvm.LLJIT:
    """The linker of one generation of libraries. An earlier one lives until the last of its libraries is unloaded."""
    return llvm.create_lljit_compiler(suppress_errors=True)
