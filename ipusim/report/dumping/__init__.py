"""A compiled program as text: its control flow, and what each superstep computes, exchanges and costs."""

from ipusim.compiler import compile_graph
from ipusim.dsl import Program
from ipusim.errors import InputError
from ipusim.launch import Session
from ipusim.report.dumping.listing import Listing

__all__ = ["dump"]


def dump(program: Program | Session) -> str:
    """The listing of a program as it is compiled, or of the one that a session holds. Nothing is run.

    A program that does not fit in tile memory is listed too.
    """
    if isinstance(program, Session):
        return Listing(program._executable, program._initial).text()
    if not isinstance(program, Program):
        raise InputError(
            f"dump takes a Program or a Session, not a {type(program).__name__}. "
            "For a solve, give it ipusim.solvers.build_program(A, b, config)."
        )
    if program._blocks:
        raise InputError("The program is still being traced. Dump it after its `with` block.")
    executable = compile_graph(program._graph, must_fit=False)
    return Listing(executable, program._graph.initial).text()
