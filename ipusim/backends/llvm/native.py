"""Compiles LLVM IR for the host, keeps the object code on disk, and loads it."""

import ctypes
import functools
import hashlib
import re
import threading
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from ipusim.backends.libm import c_function
from ipusim.backends.llvm.operations import LIBRARY_PREFIX
from ipusim.cache import cached
from ipusim.errors import RunError

# The loader maps a kernel's code and its constants separately, at times more than 2 GiB apart.
_CODE_MODEL = "large"
_lock = threading.Lock()
_libraries: dict[str, Any] = {}


def load(text: str, names: tuple[str, ...] = ("entry",), fast: bool = True) -> list[int]:
    """The addresses of these functions. Code that is not `fast` compiles sooner."""
    with _lock:
        machine, description = _host()
        key = hashlib.sha256(f"{description}\n{fast}\n{text}".encode()).hexdigest()
        if key not in _libraries:
            builder = llvm.JITLibraryBuilder().add_object_img(cached("kernels", key, lambda: emit(text, machine, fast)))
            builder.add_current_process()
            for symbol in set(re.findall(rf"@{LIBRARY_PREFIX}(\w+)", text)):
                builder.import_symbol(LIBRARY_PREFIX + symbol, ctypes.cast(c_function(symbol), ctypes.c_void_p).value)
            for name in names:
                builder.export_symbol(name)
            try:
                _libraries[key] = builder.link(_jit(), key)
            except RuntimeError as error:
                raise RunError(
                    f"A kernel needs what this host lacks: {error}. The reference backend can run it."
                ) from None
        return [_libraries[key][name] for name in names]


def emit(text: str, machine: Any, fast: bool = True) -> bytes:
    """Object code for any target."""
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2 if fast else 1)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = fast
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def target_machine(triple: str, cpu: str = "", features: str = "") -> Any:
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, codemodel=_CODE_MODEL)


@functools.cache
def _host() -> tuple[Any, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return target_machine(triple, cpu, features), f"{llvmlite.__version__} {triple} {cpu} {features} {_CODE_MODEL}"


@functools.cache
def _jit() -> Any:
    return llvm.create_lljit_compiler(suppress_errors=True)
