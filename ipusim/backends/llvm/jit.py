"""Compiles LLVM IR for the host, keeps the object code on disk, and loads it for as long as it is used."""

import contextlib
import functools
import hashlib
import itertools
import re
import threading
import weakref
from collections import OrderedDict
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

from ipusim.backends.libm import address_of
from ipusim.backends.llvm.operations import LIBRARY_PREFIX
from ipusim.cache import cached
from ipusim.errors import RunError

# The loader maps a kernel's code and its constants separately, at times more than 2 GiB apart.
_CODE_MODEL = "large"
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


class _Host(NamedTuple):
    """This computer as a target. Its `description` has everything but the IR that decides the object code."""

    machine: llvm.TargetMachine
    description: str


def load(text: str, names: tuple[str, ...] = ("entry",), fast: bool = True) -> Library:
    """The module `text`, ready to call by these function names. Code that is not `fast` compiles sooner."""
    with _lock:
        host = _host()
        key = hashlib.sha256(f"{host.description}\n{fast}\n{text}".encode()).hexdigest()
        if key not in _recent:
            object_code = cached("kernels", key, lambda: emit(text, host.machine, fast))
            imports = set(re.findall(rf"@{LIBRARY_PREFIX}(\w+)", text))
            _recent[key] = _link(object_code, imports, names)
        _recent.move_to_end(key)
        while len(_recent) > _KEPT_LIBRARIES:
            _recent.popitem(last=False)
        return _recent[key]


def emit(text: str, machine: llvm.TargetMachine, fast: bool = True) -> bytes:
    """Object code for any target."""
    # A context never frees its constants and metadata, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        _optimise(module, machine, fast)
        return bytes(machine.emit_object(module))


def target_machine(triple: str, cpu: str = "", features: str = "") -> llvm.TargetMachine:
    """LLVM's code generator for a processor."""
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=2, codemodel=_CODE_MODEL)


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine, fast: bool) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2 if fast else 1)
    options.loop_vectorization = fast
    options.slp_vectorization = fast
    options.loop_unrolling = fast
    with llvm.create_pass_builder(machine, options) as builder, builder.getModulePassManager() as passes:
        passes.run(module, builder)
        # In llvmlite 0.50, closing the passes frees nothing: an empty `_dispose` of another base class hides this one.
        # That loses 60 kB or more for each module. A release that mends it may well move the method.
        with contextlib.suppress(AttributeError):
            llvm.NewPassManager._dispose(passes)
            passes.detach()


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


@functools.cache
def _host() -> _Host:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    cpu = llvm.get_host_cpu_name()
    features = llvm.get_host_cpu_features().flatten()
    description = f"{llvmlite.__version__} {triple} {cpu} {features} {_CODE_MODEL}"
    return _Host(target_machine(triple, cpu, features), description)


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> llvm.LLJIT:
    """The linker of one generation of libraries. An earlier one lives until the last of its libraries is unloaded."""
    return llvm.create_lljit_compiler(suppress_errors=True)
