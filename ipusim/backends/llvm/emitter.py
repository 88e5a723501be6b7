"""Turns LLVM IR into object code.

As a script, it does so for another process, since llvmlite lets only one thread in at a time. So that this starts
quickly, it imports nothing of ipusim.
"""

import contextlib
import functools
import sys
from typing import IO, NamedTuple

import llvmlite
import llvmlite.binding as llvm

# The loader maps a kernel's code and its constants separately, at times more than 2 GiB apart.
_CODE_MODEL = "large"
_LENGTH_BYTES = 8


class Host(NamedTuple):
    """This computer as a target. Its `description` has everything but the IR that decides the object code."""

    machine: llvm.TargetMachine
    description: str


@functools.cache
def this_host() -> Host:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    cpu = llvm.get_host_cpu_name()
    features = llvm.get_host_cpu_features().flatten()
    description = f"{llvmlite.__version__} {triple} {cpu} {features} {_CODE_MODEL}"
    return Host(target_machine(triple, cpu, features), description)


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


def send(stream: IO[bytes], message: bytes) -> None:
    stream.write(len(message).to_bytes(_LENGTH_BYTES, "little") + message)
    stream.flush()


def receive(stream: IO[bytes]) -> bytes:
    """Nothing if the other process has ended."""
    length = int.from_bytes(stream.read(_LENGTH_BYTES), "little")
    message = stream.read(length)
    return message if len(message) == length else b""


def _serve() -> None:
    """A request is one byte that says whether the code is to be fast, and then the IR."""
    while request := receive(sys.stdin.buffer):
        send(sys.stdout.buffer, emit(request[1:].decode(), this_host().machine, bool(request[0])))


if __name__ == "__main__":
    _serve()
