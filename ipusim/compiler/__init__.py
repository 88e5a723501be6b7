"""The compiler, which turns a traced program into an executable.

Its passes, in order: `output_copies`, `fusion`, `liveness`, `flattening` with `traffic`, and `memory`. The package
`costs` and the module `rehearsal` serve the backends and the runtime, which count and price what the kernels do.
"""

from ipusim.compiler.executable import Executable
from ipusim.compiler.flattening import flatten
from ipusim.compiler.fusion import fuse
from ipusim.compiler.liveness import Liveness
from ipusim.compiler.memory import assign_slots, check_fit, measure_memory
from ipusim.compiler.output_copies import without_needless_copies
from ipusim.compiler.traffic import TrafficCounter
from ipusim.ir.program import Graph, variables_written


def compile_graph(graph: Graph, must_fit: bool = True) -> Executable:
    """The executable of a graph. With `must_fit`, one that needs too much memory raises DoesNotFitError."""
    graph = without_needless_copies(graph)
    graph = fuse(graph)
    traffic = TrafficCounter(graph.machine, graph.tiles)
    steps, live = flatten(graph, Liveness(graph), traffic)
    executable = Executable(
        machine=graph.machine,
        tiles=graph.tiles,
        steps=steps,
        variables=graph.variables,
        live=live,
        slots=assign_slots(graph.variables, live),
        written=variables_written(graph.every_step()),
        inputs=dict(graph.inputs),
        outputs=dict(graph.outputs),
        memory=measure_memory(graph, steps, live, traffic.fragments),
    )
    if must_fit:
        check_fit(executable)
    return executable
